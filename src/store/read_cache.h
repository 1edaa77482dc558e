#pragma once

#include <string>

#include "fs/bucket.h"
#include "fs/filesystem.h"

namespace waypost {

// Counts a checkpoint that a reader has downloaded, and evicts the oldest copies of its search's or
// manager's checkpoints that exceed `cache_bytes`. A copy stays if it is being read, or if the
// bucket lacks it. Any thread may call it.
void trim_cache_after_download(FileSystem& fs, Bucket& bucket, const std::string& directory,
                               std::uint64_t cache_bytes);

}  // namespace waypost
