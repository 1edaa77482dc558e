#include "experiment/disk_full_monitor.h"

#include "base/text.h"

namespace waypost {

bool DiskFullMonitor::wait(const Error& error) {
  if (!note(error.what())) return false;
  system_clock().sleep(kDiskFullRetrySeconds);
  return true;
}

bool DiskFullMonitor::note(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  const double now = system_clock().steady();
  if (now >= retry_until_) return false;
  if (problem_.empty()) {
    console_.notice(text("The search is paused until the disk has room. {}", problem));
  }
  problem_ = problem;
  noted_at_ = now;
  return true;
}

std::string DiskFullMonitor::problem() {
  const std::scoped_lock lock(mutex_);
  const double now = system_clock().steady();
  if (!problem_.empty() && now - noted_at_ > 4 * kDiskFullRetrySeconds) {
    problem_.clear();
    if (now < retry_until_)
      console_.notice("The disk has free space again, and the search goes on.");
  }
  return problem_;
}

bool DiskFullMonitor::is_retrying() {
  const std::scoped_lock lock(mutex_);
  return system_clock().steady() < retry_until_;
}

void DiskFullMonitor::retry_until(double steady_time) {
  const std::scoped_lock lock(mutex_);
  retry_until_ = steady_time;
}

}  // namespace waypost
