#pragma once

#include <deque>
#include <map>
#include <memory>

#include "control/messages.h"
#include "elastic/allocation.h"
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
  // has been measured, the goodput is the number of ranks. The claim's current size is judged on
  // the nodes that it has, and any other on as few as can hold it.
  std::function<double(std::size_t)> goodput_of(const Trial& trial, const Claimant& claim) const;
  double restart_factor_of(const Trial& trial, double now) const;

 private:
  using NodesAndRanks = std::pair<std::size_t, std::size_t>;

  // The goodput of each placement, worked out when it is first asked for.
  struct Curve {
    Goodput goodput;
    std::map<NodesAndRanks, double> by_placement;
  };

  struct Mean {
    double sum = 0;
    std::size_t count = 0;
  };

  struct Record {
    std::optional<JobProfile> profile;  // The trial's own timings, which are preferred.
    std::map<NodesAndRanks, Mean> iterations;
    std::size_t nodes = 1;  // How many the latest attempt is on.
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
