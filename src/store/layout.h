#pragma once

#include <optional>
#include <string>

#include "fs/filesystem.h"

// The names under a store's root, which is an experiment's or a manager's directory.
namespace waypost {

inline constexpr std::string_view kJournalName = "journal";
// Unfinished checkpoints and ones being deleted. Swept by each new owner.
inline constexpr std::string_view kStagingName = ".waypost-staging";
// Readers' leases. It also marks the directory as a store's root.
inline constexpr std::string_view kLeasesName = ".waypost-leases";

// "checkpoint_000007". A suffix steps around a directory of that name that someone else made.
std::string checkpoint_name(std::size_t id, std::size_t collisions = 0);
// The id in such a name.
std::optional<std::size_t> checkpoint_id(std::string_view name);

// The root of the store that `directory` may be a checkpoint of.
std::optional<std::string> find_store_root(FileSystem& fs, const std::string& directory);

}  // namespace waypost
