#include "journal/claim.h"

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "journal/ownership.h"

namespace waypost {

std::string claim_path_in(const std::string& directory, std::size_t epoch) {
  return join_path(directory, text("{:06}.owner", epoch));
}

std::optional<Claim> parse_claim(const std::string& json) {
  try {
    const Value value = parse_json(json);
    return Claim{ProcessIdentity::from_value(value.at("owner")),
                 static_cast<std::uint64_t>(value.at("directory_inode").integer()),
                 value.at("lease_s").number(),
                 value.at("released").boolean(),
                 value["brief"].is_true(),
                 value["time"].as_number()};
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Claim> standing_claim(FileSystem& fs, const std::string& directory) {
  const std::string path = claim_path_in(directory, latest_epoch(fs, directory));
  std::optional<Claim> claim = parse_claim(read_file(fs, path, kMaxClaimBytes).value_or(""));
  if (!claim || claim->released) return std::nullopt;
  const Liveness liveness = claim->owner.liveness(ProcessIdentity::current());
  const bool is_copy =
      fs.stat(directory, Links::kFollow).value_or(FileInfo()).inode != claim->directory_inode;
  if (liveness == Liveness::kDead || (liveness == Liveness::kAlive && is_copy)) return std::nullopt;
  return claim;
}

std::optional<ProcessIdentity> working_owner(FileSystem& fs, const std::string& directory,
                                             double now) {
  constexpr double kMaxSilentSeconds = 300;
  const std::optional<Claim> claim = standing_claim(fs, directory);
  if (!claim || claim->is_brief) return std::nullopt;
  const bool is_silent = now - claim->time.value_or(now) > kMaxSilentSeconds;
  if (is_silent && claim->owner.liveness(ProcessIdentity::current()) != Liveness::kAlive) {
    return std::nullopt;
  }
  return claim->owner;
}

}  // namespace waypost
