#pragma once

#include <mutex>
#include <string>

#include "base/value.h"

namespace waypost {

// Text on its way from the engine's threads to whoever shows it.
class Console {
 public:
  void notice(std::string message) {
    const std::scoped_lock lock(mutex_);
    notices_.emplace_back(std::move(message));
  }

  // A line that a trial printed. A flood is only counted, since the trial's log has all of it.
  void line(const std::string& trial, std::string_view line) {
    const std::scoped_lock lock(mutex_);
    if (lines_.size() < kMaxLines) {
      lines_.emplace_back(Value::List{trial, line});
    } else {
      ++omitted_;
    }
  }

  // Moves "notices", "output" and "omitted_lines" into `report`.
  void take(Value& report) {
    const std::scoped_lock lock(mutex_);
    report.set("notices", std::exchange(notices_, {}));
    report.set("output", std::exchange(lines_, {}));
    report.set("omitted_lines", std::exchange(omitted_, 0));
  }

 private:
  static constexpr std::size_t kMaxLines = 1000;

  std::mutex mutex_;
  Value::List notices_;
  Value::List lines_;
  std::size_t omitted_ = 0;
};

}  // namespace waypost
