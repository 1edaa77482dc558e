#pragma once

#include <map>
#include <optional>

namespace waypost {

// Tells a trial that has diverged from one whose score overflowed once, or is not defined yet. Its
// scheduler owns it. It is not thread-safe.
class Divergence {
 public:
  // No trial is judged before `grace_period`. Until some trial has had a finite score, none is
  // judged in the first quarter of `max_t`.
  Divergence(double grace_period, std::optional<double> max_t);

  // Returns whether one more score that is not finite shows that the trial has diverged.
  bool is_shown_at(std::size_t trial, double time) const;
  void note(std::size_t trial, double time, bool is_finite);
  void forget(std::size_t trial) { streaks_.erase(trial); }

 private:
  double grace_period_;
  // Scores are expected to be finite from this time on: the earliest at which any was.
  double finite_from_;
  // How many of each trial's latest scores in a row are not finite.
  std::map<std::size_t, std::size_t> streaks_;
  // The longest streak that a finite score has ended. Some loops report NaN between validations.
  std::size_t longest_gap_ = 0;
};

}  // namespace waypost
