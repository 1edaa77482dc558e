#pragma once

#include <mutex>

#include "base/clock.h"
#include "run/console.h"
#include "waypost/error.h"

namespace waypost {

// Knows whether any write is waiting for room on the disk, and tells the user. For any thread.
class RoomWatch {
 public:
  explicit RoomWatch(Console& console) : console_(console) {}

  // For PatientFileSystem.
  bool wait(const Error& error);
  // A write elsewhere waits. False if it should give up.
  bool note(const std::string& problem);
  // Empty unless a write has waited just now.
  std::string problem();
  bool is_patient();
  // Until the first call, no write waits.
  void be_patient_until(double steady_time);

 private:
  Console& console_;
  std::mutex mutex_;
  std::string problem_;
  double noted_at_ = 0;
  double patient_until_ = 0;
};

inline constexpr double kRoomRetrySeconds = 0.2;

}  // namespace waypost
