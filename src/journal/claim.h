#pragma once

#include <optional>

#include "fs/filesystem.h"
#include "os/process_identity.h"

namespace waypost {

inline constexpr std::uint64_t kMaxClaimBytes = 1U << 16U;

// What the file of an Ownership says. It is a plain value.
struct Claim {
  ProcessIdentity owner;
  std::uint64_t directory_inode = 0;
  double lease_seconds = 0;
  bool released = false;
  bool is_brief = false;
  std::optional<double> time;  // When it was last renewed. Release 0.1 stored none.
};

std::string claim_path_in(const std::string& directory, std::size_t epoch);
// Returns nothing if the text is torn or damaged.
std::optional<Claim> parse_claim(const std::string& json);

// Returns the journal's last claim, unless its owner has released it or is provably dead.
std::optional<Claim> standing_claim(FileSystem& fs, const std::string& directory);
// Returns the process that is working on the journal. It leaves out a brief owner, and one on
// another machine that has not renewed its claim for minutes. That compares two clocks, so the
// result is only for showing to the user.
std::optional<ProcessIdentity> working_owner(FileSystem& fs, const std::string& directory,
                                             double now);

}  // namespace waypost
