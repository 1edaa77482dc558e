#pragma once

#include "control/informed_sampler.h"
#include "search/presets.h"

namespace waypost {

// Draws the configs of new trials: first the points_to_evaluate, then the sampler's proposals.
// Make another when the space or the number of samples has changed, or a trial that had ended goes
// on. The ledger must outlive it. Not thread-safe.
class TrialSource {
 public:
  enum class Readiness : std::uint8_t {
    kReady,
    kDeciding,    // The sampler is at work in the background.
    kOverBudget,  // What is left of the budget cannot finish another trial.
  };

  explicit TrialSource(const Ledger& ledger, RunInBackground background = {});

  // Returns how many configs are left to draw, or nothing if there is no limit.
  std::optional<std::size_t> remaining() const;
  // Returns whether next_config should be called now.
  Readiness prepare_config(const Budget& budget);
  Value next_config();
  InformedSampler& sampler() { return sampler_; }
  // Whether a config depends on earlier results, and so is best drawn late.
  bool learns() const { return sampler_.learns(); }
  // Whether the next config comes from a sampler that learns.
  bool is_proposing() const { return learns() && state_.sampled() >= presets_.trials(); }
  const std::vector<std::string>& varying_paths() const { return space_.varying_paths(); }

 private:
  void skip_grid_points_that_ran();

  const ExperimentState& state_;
  Space space_;
  Random random_;
  Presets presets_;
  InformedSampler sampler_;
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
