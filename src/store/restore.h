#pragma once

#include <span>

#include "store/manifest.h"
#include "store/verified_files.h"

namespace waypost {

// Reads the manifest, and throws kDamaged if the manifest or the directory is absent.
Manifest require_manifest(FileSystem& fs, const std::string& directory);

// Reads the files of `manifest`, and checks the size and hash of each. Throws kDamaged, naming the
// file. The same pass copies tensor i to destinations[i], unless that is null or `destinations` is
// empty. If `wanted` is not empty, file i is read only if wanted[i]. The files in `verified` are
// not hashed again, and the others are added to it.
void read_verified(ReadableFiles& fs, const std::string& directory, const Manifest& manifest,
                   std::span<char* const> destinations, std::size_t threads,
                   const std::vector<bool>& wanted = {}, VerifiedFiles* verified = nullptr);

// Hashes every file, and offers the outcome to the load that usually follows.
void verify_checkpoint(FileSystem& fs, const std::string& directory, std::size_t threads);
// Checks that each file is present and has its size, without reading it.
void check_file_sizes(FileSystem& fs, const std::string& directory);

std::string hash_file(File& file);

}  // namespace waypost
