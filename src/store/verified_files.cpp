#include "store/verified_files.h"

#include <atomic>
#include <chrono>

namespace waypost {

struct VerifiedFiles::Offer {
  Entries entries;
  std::chrono::steady_clock::time_point expiry;
};

bool VerifiedFiles::can_vouch_for(const FileInfo& info) {
  using std::chrono::milliseconds;
  const std::chrono::nanoseconds changed(info.ctime_ns);
  // Some filesystems keep only whole seconds, or every second one.
  const milliseconds tick(info.ctime_ns % 1'000'000'000 == 0 ? 2000 : 20);
  return info.ctime_ns != 0 && changed + tick < std::chrono::system_clock::now().time_since_epoch();
}

void VerifiedFiles::add(const FileInfo& info, const FileEntry& entry) {
  const std::scoped_lock lock(mutex_);
  entries_[{info.device, info.inode}] = {info.ctime_ns, info.size, entry.xxh3};
}

bool VerifiedFiles::has(const FileInfo& info, const FileEntry& entry) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find({info.device, info.inode});
  return found != entries_.end() && found->second == Entry{info.ctime_ns, info.size, entry.xxh3};
}

void VerifiedFiles::offer() {
  const std::scoped_lock lock(mutex_);
  const auto expiry = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  exchange_offer(std::make_unique<Offer>(Offer{entries_, expiry}));
}

void VerifiedFiles::take_offer() {
  const std::unique_ptr<Offer> offer = exchange_offer(nullptr);
  if (!offer || std::chrono::steady_clock::now() > offer->expiry) return;
  const std::scoped_lock lock(mutex_);
  entries_.merge(offer->entries);
}

// This takes no lock, because the process may fork while another thread verifies.
std::unique_ptr<VerifiedFiles::Offer> VerifiedFiles::exchange_offer(std::unique_ptr<Offer> offer) {
  static std::atomic<Offer*> standing = nullptr;
  return std::unique_ptr<Offer>(standing.exchange(offer.release()));
}

}  // namespace waypost
