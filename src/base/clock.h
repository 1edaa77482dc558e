#pragma once

#include <array>
#include <chrono>
#include <cmath>
#include <ctime>
#include <string>
#include <thread>

namespace waypost {

class Clock {
 public:
  virtual ~Clock() = default;
  // Seconds since 1970, for records.
  virtual double wall() const = 0;
  // Seconds that never jump, for durations.
  virtual double steady() const = 0;
  virtual void sleep(double seconds) = 0;
};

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

// Keeps times short in the journal.
inline double to_whole_microseconds(double seconds) { return std::round(seconds * 1e6) / 1e6; }

// "2026-01-31_23-59-59".
inline std::string local_date(double time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  localtime_r(&seconds, &parts);
  std::array<char, 32> date{};
  return {date.data(), std::strftime(date.data(), date.size(), "%Y-%m-%d_%H-%M-%S", &parts)};
}

}  // namespace waypost
