#pragma once

#include "control/observations.h"
#include "search/presets.h"

namespace waypost {

// The configs of the trials that are yet to be drawn. Make another when the space or the number of
// samples has changed, or a trial that had ended goes on.
class TrialSource {
 public:
  explicit TrialSource(const ExperimentState& state);

  // Empty if there is no end to them.
  std::optional<std::size_t> remaining() const;
  Value next_config();
  // Whether a config depends on earlier results, and so is best drawn late.
  bool learns() const { return sampler_->learns(); }
  const std::vector<std::string>& varying_paths() const { return space_.varying_paths(); }

 private:
  void skip_grid_points_that_ran();
  void inform_sampler();

  const ExperimentState& state_;
  Space space_;
  Random random_;
  Presets presets_;
  std::unique_ptr<Sampler> sampler_;
  StopRule stop_rule_;
  std::size_t known_trials_ = 0;        // To the sampler.
  std::vector<std::size_t> unsettled_;  // Those of them whose outcome may yet change.
  std::optional<std::size_t> total_;
  std::size_t first_;  // How many had been drawn when this was made.
  // If a grid was widened: the indexes into it that are left.
  std::optional<std::vector<std::size_t>> left_;
};

// Throws if the searcher cannot work with the other settings.
void check_searcher(const Settings& settings, const Value& space);
// Throws if the experiment cannot go on with this space.
void check_wider_space(const ExperimentState& state, const Value& space, std::size_t num_samples);

// The larger of the settings' and the amendments'. Empty if it is unlimited.
std::optional<std::size_t> samples_wanted(const ExperimentState& state);

}  // namespace waypost
