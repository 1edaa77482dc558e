#pragma once

#include <deque>
#include <map>
#include <memory>

#include "control/messages.h"
#include "state/trial.h"

namespace waypost {

// Measures how fast each trial trains at each size, and how long a rescale stops it. Trials of one
// search are alike, so a trial with no measurements borrows those of the last that had some.
// Nothing here is journaled. An ElasticPlanner owns it, and it is not thread-safe.
class TrialSpeeds {
 public:
  void on_started(const Trial& trial, double now);
  // Call this when the trial has been told to leave for another size.
  void on_leaving(const Trial& trial, double now) { records_[trial.index].stopped_at = now; }
  // Call this before the event has changed the trial.
  void observe(const Trial& trial, const Event& event, double now);
  void forget(std::size_t trial) { records_.erase(trial); }

  // Refits only the few models that have been stale longest, since a fit takes a millisecond.
  void refit_some(double now);
  // Returns the trial's goodput by number of ranks, in a unit of the trial's own. Until something
  // has been measured, the goodput is the number of ranks.
  std::function<double(std::size_t)> goodput_of(const Trial& trial) const;
  double restart_factor_of(const Trial& trial, double now) const;

 private:
  // The goodput at each size, worked out when it is first asked for.
  struct Curve {
    Goodput goodput;
    std::map<std::size_t, double> by_ranks;
  };

  struct Mean {
    double sum = 0;
    std::size_t count = 0;
  };

  struct Record {
    std::optional<JobProfile> profile;       // The trial's own timings, which are preferred.
    std::map<std::size_t, Mean> iterations;  // By ranks.
    std::shared_ptr<Curve> curve;
    double fitted_at = 0;
    double started_at = 0;
    double earlier_seconds = 0;
    std::optional<double> stopped_at;  // It is cleared when the trial trains again.
    std::optional<double> restart_seconds;
  };

  void on_training(Record& record, double now);
  void mark_stale(std::size_t trial);
  void refit(Record& record);

  std::map<std::size_t, Record> records_;
  std::deque<std::size_t> stale_;
  std::shared_ptr<Curve> usual_curve_;
  double usual_restart_seconds_ = 0;
};

}  // namespace waypost
