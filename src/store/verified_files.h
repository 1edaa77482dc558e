#pragma once

#include <map>
#include <mutex>

#include "store/manifest.h"

namespace waypost {

// The files that were found to match their checksums a moment ago. A load verifies every file
// before it changes any of the user's memory, and with this it need not hash them again as it
// copies them. Any write to a file voids its entry. It is thread-safe.
class VerifiedFiles {
 public:
  // Returns whether a later write to the file is sure to show in its ctime, which advances in
  // ticks. Ask before the file is read.
  static bool can_vouch_for(const FileInfo& info);

  void add(const FileInfo& info, const FileEntry& entry);
  bool has(const FileInfo& info, const FileEntry& entry) const;

  // Offers the entries to the next load in this process, in place of any earlier offer. Only one
  // load can take them, and only for a minute, so that a disk's decay is still noticed.
  void offer();
  void take_offer();

 private:
  struct Entry {
    std::int64_t ctime_ns = 0;
    std::uint64_t size = 0;
    std::string xxh3;

    bool operator==(const Entry&) const = default;
  };
  using Entries = std::map<std::pair<std::uint64_t, std::uint64_t>, Entry>;  // By device and inode.
  struct Offer;

  static std::unique_ptr<Offer> exchange_offer(std::unique_ptr<Offer> offer);

  mutable std::mutex mutex_;
  Entries entries_;
};

}  // namespace waypost
