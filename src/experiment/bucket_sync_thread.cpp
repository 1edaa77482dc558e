#include "experiment/bucket_sync_thread.h"

#include <utility>

#include "base/clock.h"
#include "base/fail.h"

namespace waypost {
namespace {

constexpr std::chrono::seconds kPollPeriod(1);

}  // namespace

std::set<std::string> BucketSyncThread::pull() {
  files_.load_record();
  std::set<std::string> checkpoints = files_.pull(directory_.path());
  files_.store_record();
  return checkpoints;
}

void BucketSyncThread::start() {
  due_.insert(directory_.path());
  all_sent_at_ = system_clock().steady();
  thread_.emplace(kPollPeriod, [this] { poll(); });
}

void BucketSyncThread::note(const ExperimentState& state, const Fact& fact) {
  std::visit(
      [&]<class F>(const F& any) {
        if constexpr (std::is_same_v<F, fact::Committed> || std::is_same_v<F, fact::Finished> ||
                      std::is_same_v<F, fact::Failed>) {
          if (std::is_same_v<F, fact::Committed> && !options_.on_checkpoint) return;
          const std::scoped_lock lock(mutex_);
          due_.insert(directory_.trial_path(state.trial(any.trial).directory));
        }
      },
      fact);
}

void BucketSyncThread::poll() {
  std::unique_lock lock(mutex_);
  std::set<std::string> due = std::exchange(due_, {});
  lock.unlock();
  if (const double now = system_clock().steady(); now - all_sent_at_ >= options_.period_s) {
    due = {directory_.path()};
    all_sent_at_ = now;
  }
  error_of([this] {
    if (!directory_.records().list(directory_.inbox_path()).empty()) has_commands_ = true;
  });
  for (const std::string& each : due) files_.push(each);
  if (due.contains(directory_.path())) error_of([this] { files_.store_record(); });
}

void BucketSyncThread::finish() {
  thread_.reset();
  files_.push(directory_.path());
  error_of([this] {
    files_.note_versions();
    files_.store_record();
  });
}

}  // namespace waypost
