#pragma once

#include <span>

#include "store/manifest.h"

namespace waypost {

// Like read_manifest, where an absent manifest or directory is damage.
Manifest require_manifest(FileSystem& fs, const std::string& directory);

// Reads the files of `manifest` and checks each one's size and hash. Throws kDamaged, naming the
// file. Tensor i lands at destinations[i] in the same pass, unless that is null or there are no
// destinations at all.
void read_verified(FileSystem& fs, const std::string& directory, const Manifest& manifest,
                   std::span<char* const> destinations, std::size_t threads);

void verify_checkpoint(FileSystem& fs, const std::string& directory, std::size_t threads);

std::string hash_file(File& file);

}  // namespace waypost
