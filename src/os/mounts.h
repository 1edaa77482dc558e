#pragma once

#include <optional>
#include <string>

#include "fs/filesystem.h"

// Tells whether a filesystem can hold a store. See docs/filesystems.md.
namespace waypost {

// One line of /proc/self/mountinfo.
struct Mount {
  std::string root;  // The directory of the filesystem that is mounted. It is "/" unless bound.
  std::string point;
  std::string type;
  std::string source;
  bool is_read_only = false;
};

// Returns the mount that holds `real_path`, which is absolute and has no symbolic links.
std::optional<Mount> find_mount(std::string_view mountinfo, const std::string& real_path);

// Returns why the mount cannot hold a store, as a clause such as "it cannot rename a directory", or
// an empty string if it can. Unless the mount's program is known to fall short, this tries the
// operations of a commit inside `existing_directory`, and removes what it made.
std::string commit_obstacle(FileSystem& fs, const Mount& mount,
                            const std::string& existing_directory);

// Returns the URI of a path in a mounted bucket, with a placeholder for each part that the mount
// table does not give. Returns an empty string for a mount that is not known to be a bucket.
std::string bucket_uri(const Mount& mount, const std::string& real_path);

enum class StoreUse : std::uint8_t {
  kWrites,
  kWritesToCache,  // The directory is in the local cache of a bucket.
  kMayOnlyRead,    // The caller can only be a reader if the mount is read-only.
};

// Throws kInvalid, and says what to use instead, if a store at `directory` could not commit. The
// directory need not exist. On a kernel's own filesystem this costs a few system calls.
void require_commit_support(const std::string& directory, StoreUse use = StoreUse::kWrites);

}  // namespace waypost
