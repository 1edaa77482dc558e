#include "retention/disk_use.h"

#include <map>

namespace waypost {

DiskUse DiskUse::of(const std::vector<const Footprint*>& footprints) {
  DiskUse use;
  std::map<std::uint64_t, std::size_t> holders;  // The key is FileEntry::copy.
  const auto copies_in = [](const Footprint& footprint) {
    std::map<std::uint64_t, std::uint64_t> bytes;
    for (const auto& file : footprint.shared) bytes[file.copy] += file.bytes;
    return bytes;
  };
  for (const Footprint* each : footprints) {
    use.used += each->own_bytes;
    for (const auto& [copy, bytes] : copies_in(*each)) {
      if (++holders[copy] == 1) use.used += bytes;
    }
  }
  for (const Footprint* each : footprints) {
    CheckpointSize& size = use.sizes.emplace_back(CheckpointSize{.bytes = each->own_bytes});
    for (const auto& [copy, bytes] : copies_in(*each)) {
      size.bytes += bytes;
      if (holders[copy] > 1) size.shared += bytes;
    }
  }
  return use;
}

}  // namespace waypost
