#pragma once

#include "search/learning_curves.h"

namespace waypost {

// Each trial's learning curve for each of a goal's outputs, and how the trials rank by them all.
// Its sampler owns it. It is not thread-safe.
class TrialCurves {
 public:
  // `scoring` applies only to a plain goal. A trade-off needs the values of one and the same
  // result.
  TrialCurves(const Goal& goal, Scoring scoring, const Rungs& rungs);

  void add(const Cube::Point& point);
  void observe(std::size_t trial, const Observation& observation);

  std::size_t size() const { return curves().size(); }
  std::size_t objectives() const { return objectives_; }
  std::size_t outputs() const { return by_output_.size(); }
  bool is_plain() const { return outputs() == 1; }
  // Any output's curves have the trials' places, times and costs.
  const std::vector<LearningCurve>& curves(std::size_t output = 0) const {
    return by_output_[output];
  }

  Standing standing(std::size_t trial) const;
  // Returns the trials that no other dominates.
  std::vector<std::size_t> front() const;
  // Returns whether no other trial is at least as good.
  bool is_best(std::size_t trial) const;
  // Returns about what share of the trials that reached the rung rank as high there as this one. It
  // counts the trial itself, and is 0 if none dominates it.
  double top_share_at(double rung, std::size_t trial) const;

 private:
  Standing standing_at(double rung, std::size_t trial) const;

  std::size_t objectives_;
  Scoring scoring_;
  Rungs rungs_;
  std::vector<std::vector<LearningCurve>> by_output_;
};

}  // namespace waypost
