#pragma once

#include <cmath>

#include "search/cube.h"
#include "search/rungs.h"
#include "search/sampler.h"

namespace waypost {

// Which of a trial's results so far stands for it.
enum class Scoring : std::uint8_t { kLast, kBest };

// What a model needs of one output of one trial: its place, and its score at each rung, from its
// first finite value there or later. The last score is NaN if the trial has had no finite value.
struct LearningCurve {
  struct Step {
    double rung;
    double score;
  };

  // Reads the results that are new, or all of them if the trial's status has changed.
  void read(const Observation& observation, std::size_t output, Scoring scoring,
            const Rungs& rungs);

  bool is_running() const { return status == Observation::Status::kRunning; }
  bool is_completed() const { return status == Observation::Status::kCompleted; }
  double rank_key() const { return std::isnan(score) ? -HUGE_VAL : score; }
  // Returns whether more training would not change its score.
  bool is_final() const;
  // Returns its score at each of the rungs that it has reached, and then its last if that is final.
  std::vector<double> scores_at(const std::vector<double>& rungs) const;

  Cube::Point point;
  Observation::Status status = Observation::Status::kRunning;
  std::size_t results = 0;
  std::vector<Step> steps;
  double score = NAN;
  bool has_diverged = false;  // Its last value is not finite.
  double time = 0;
  double seconds = 0;
  double last_cost = 0;
  double summed_cost = 0;
  bool cost_rises = true;  // Each cost has been above the one before, as a running total's is.
};

// How long the trials of a search train. It is immutable.
class TrainingLengths {
 public:
  TrainingLengths(const std::vector<LearningCurve>& curves, std::optional<double> max_t);

  // Returns whether max_t or a trial that has ended shows how long a training is.
  bool is_known() const { return longest_ > 0; }
  // Returns how much longer a trial that has reached `time` is expected to train.
  double left_after(double time) const;
  // Returns the rungs at which there is something to decide, in rising order.
  const std::vector<double>& rungs() const { return rungs_; }

 private:
  std::vector<double> completed_;  // The latest completed trials' lengths.
  double longest_ = 0;
  std::vector<double> rungs_;
};

// Returns whether the later half of a long search has gained next to nothing on the earlier half.
bool has_stalled(const std::vector<LearningCurve>& curves, const TrainingLengths& lengths);

}  // namespace waypost
