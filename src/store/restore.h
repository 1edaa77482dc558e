#pragma once

#include <span>

#include "store/manifest.h"

namespace waypost {

// Like read_manifest, where an absent manifest or directory is damage.
Manifest require_manifest(FileSystem& fs, const std::string& directory);

// Reads the files of `manifest` and checks each one's size and hash. Throws kDamaged, naming the
// file. Tensor i lands at destinations[i] in the same pass, unless that is null or there are no
// destinations at all. If there is a `wanted`, file i is read only if wanted[i].
void read_verified(ReadableFiles& fs, const std::string& directory, const Manifest& manifest,
                   std::span<char* const> destinations, std::size_t threads,
                   const std::vector<bool>& wanted = {});

void verify_checkpoint(FileSystem& fs, const std::string& directory, std::size_t threads);
// Finds what verify_checkpoint does, but for changed bytes, without reading the files.
void check_file_sizes(FileSystem& fs, const std::string& directory);

std::string hash_file(File& file);

}  // namespace waypost
