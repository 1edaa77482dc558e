#pragma once

#include "control/ledger.h"
#include "search/presets.h"

namespace waypost {

// Draws the configs of new trials: first the points_to_evaluate, then the sampler's proposals.
// Make another when the space or the number of samples has changed, or a trial that had ended goes
// on. The ledger must outlive it. Not thread-safe.
class TrialSource {
 public:
  explicit TrialSource(const Ledger& ledger);

  // Returns how many configs are left to draw, or nothing if there is no limit.
  std::optional<std::size_t> remaining() const;
  Value next_config();
  // Whether a config depends on earlier results, and so is best drawn late.
  bool learns() const { return sampler_->traits().learns; }
  const std::vector<std::string>& varying_paths() const { return space_.varying_paths(); }

 private:
  void skip_grid_points_that_ran();
  void add_evaluated_points();
  void update_sampler();

  const ExperimentState& state_;
  const SchedulerTraits& scheduler_;
  Space space_;
  Random random_;
  Presets presets_;
  std::unique_ptr<Sampler> sampler_;
  std::size_t evaluated_ = 0;  // The sampler numbers this many evaluated points before the trials.
  std::size_t known_trials_ = 0;        // How many trials have been added to the sampler.
  std::vector<std::size_t> unsettled_;  // The known trials that had not ended at the last update.
  std::optional<std::size_t> total_;
  std::size_t first_;  // How many configs had been drawn when this source was made.
  // Set if a grid was widened: the indexes of the grid points that no trial has had.
  std::optional<std::vector<std::size_t>> left_;
};

// Throws kInvalid if the searcher cannot work with the space, the scheduler or the other settings.
void check_searcher(const Settings& settings, const SchedulerTraits& scheduler, const Value& space);

// Throws kInvalid if the experiment cannot go on with this space.
void check_wider_space(const Ledger& ledger, const Value& space, std::size_t num_samples);

// Returns num_samples, raised by any `extend`, or nothing if there is no limit.
std::optional<std::size_t> samples_wanted(const ExperimentState& state);

}  // namespace waypost
