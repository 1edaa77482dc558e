#pragma once

#include <optional>
#include <string>

#include "fs/filesystem.h"

// The names under a store's root, which is an experiment's or a manager's directory.
namespace waypost {

inline constexpr std::string_view kJournalName = "journal";
// A manager keeps reported metrics here, so that opening it does not read them.
inline constexpr std::string_view kHistoryName = "run-history";
// The staging area holds unfinished checkpoints and those being deleted. Each new owner sweeps it.
inline constexpr std::string_view kStagingName = ".waypost-staging";
// This directory holds readers' leases. It also marks its parent as a store's root.
inline constexpr std::string_view kLeasesName = ".waypost-leases";

// Returns a name such as "checkpoint_000007". After a collision with a directory that someone else
// made, the name gets a suffix.
std::string checkpoint_name(std::size_t id, std::size_t collisions = 0);
// Returns the id in a name that checkpoint_name gives, or nothing for any other name.
std::optional<std::size_t> checkpoint_id(std::string_view name);

// Returns the root of the store that `directory` may be a checkpoint of.
std::optional<std::string> find_store_root(FileSystem& fs, const std::string& directory);

}  // namespace waypost
