#pragma once

#include <mutex>
#include <string>
#include <utility>

#include "base/value.h"

namespace waypost {

// Holds the engine's notices and the trials' output until the display takes them.
//
// It owns its data. Any number of threads may use it at once.
class Console {
 public:
  void notice(std::string message) {
    const std::scoped_lock lock(mutex_);
    notices_.emplace_back(std::move(message));
  }

  // Adds a line that a trial printed. Lines past the limit are only counted, since the trial's log
  // has them all.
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
