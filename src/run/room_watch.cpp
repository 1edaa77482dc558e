#include "run/room_watch.h"

#include "base/text.h"

namespace waypost {

bool RoomWatch::wait(const Error& error) {
  if (!note(error.what())) return false;
  system_clock().sleep(kRoomRetrySeconds);
  return true;
}

bool RoomWatch::note(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  const double now = system_clock().steady();
  if (now >= patient_until_) return false;
  if (problem_.empty()) {
    console_.notice(text("The search is paused until the disk has room. {}", problem));
  }
  problem_ = problem;
  noted_at_ = now;
  return true;
}

std::string RoomWatch::problem() {
  const std::scoped_lock lock(mutex_);
  const double now = system_clock().steady();
  if (!problem_.empty() && now - noted_at_ > 4 * kRoomRetrySeconds) {
    problem_.clear();
    if (now < patient_until_) console_.notice("The disk has room again, and the search goes on.");
  }
  return problem_;
}

bool RoomWatch::is_patient() {
  const std::scoped_lock lock(mutex_);
  return system_clock().steady() < patient_until_;
}

void RoomWatch::be_patient_until(double steady_time) {
  const std::scoped_lock lock(mutex_);
  patient_until_ = steady_time;
}

}  // namespace waypost
