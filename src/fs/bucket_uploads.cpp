#include "fs/bucket_uploads.h"

#include <algorithm>

#include "base/text.h"

namespace waypost {
namespace {

constexpr double kQuietWaitSeconds = 3;
constexpr double kSecondsBetweenNotices = 10;
// After this long without a question, the next one belongs to another wait.
constexpr double kWaitGapSeconds = 1;
// A smaller upload is slow only in an outage, which has notices of its own.
constexpr double kLeastNoticedBytes = 1U << 20U;

}  // namespace

BucketUploads::Entry::Entry(BucketUploads& uploads, std::string url)
    : uploads_(uploads), url_(std::move(url)), began_(uploads.clock_.steady()) {
  const std::scoped_lock lock(uploads_.mutex_);
  uploads_.entries_.push_back(this);
}

BucketUploads::Entry::~Entry() {
  const std::scoped_lock lock(uploads_.mutex_);
  std::erase(uploads_.entries_, this);
}

std::string BucketUploads::notice_of_wait() {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty()) return {};
  const double now = clock_.steady();
  if (now - asked_at_ > kWaitGapSeconds) {
    notice_due_ = std::max(notice_due_, now + kQuietWaitSeconds);
  }
  asked_at_ = now;
  double sent = 0;
  double total = 0;
  double rate = 0;
  for (const Entry* entry : entries_) {
    const auto own = static_cast<double>(entry->sent_);
    sent += own;
    total += static_cast<double>(entry->total_);
    if (now > entry->began_) rate += own / (now - entry->began_);
  }
  if (now < notice_due_ || total < kLeastNoticedBytes) return {};
  notice_due_ = now + kSecondsBetweenNotices;
  const std::string others = entries_.size() > 1 ? text(" and {} more", entries_.size() - 1) : "";
  return text("Uploading {}{}: {} of {}, at {}/s.", entries_.front()->url_, others,
              readable_bytes(sent), readable_bytes(total), readable_bytes(rate));
}

}  // namespace waypost
