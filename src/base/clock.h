#pragma once

#include <array>
#include <chrono>
#include <cmath>
#include <ctime>
#include <string>
#include <thread>

namespace waypost {

// The source of time, which tests replace with a fake. The system's clock is thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  // Returns the seconds since 1970, for timestamps.
  virtual double wall() const = 0;
  // Returns seconds on a scale that never jumps, for durations.
  virtual double steady() const = 0;
  virtual void sleep(double seconds) = 0;
};

// The operating system's clock. It has no state, and system_clock() returns the shared instance.
class SystemClock final : public Clock {
 public:
  double wall() const override { return now<std::chrono::system_clock>(); }
  double steady() const override { return now<std::chrono::steady_clock>(); }
  void sleep(double seconds) override {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  }

 private:
  template <class Source>
  static double now() {
    return std::chrono::duration<double>(Source::now().time_since_epoch()).count();
  }
};

inline Clock& system_clock() {
  static SystemClock clock;
  return clock;
}

inline double steady_now() { return system_clock().steady(); }

// Rounds a time, so that it takes few digits in the journal.
inline double to_whole_microseconds(double seconds) { return std::round(seconds * 1e6) / 1e6; }

// Formats a wall time in the local time zone, as "2026-01-31_23-59-59".
inline std::string local_date(double time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  localtime_r(&seconds, &parts);
  std::array<char, 32> date{};
  return {date.data(), std::strftime(date.data(), date.size(), "%Y-%m-%d_%H-%M-%S", &parts)};
}

}  // namespace waypost
