#pragma once

#include "control/experiment_state.h"
#include "search/space.h"

namespace waypost {

// The configs of the trials that are yet to be drawn. Make another when the space or the number of
// samples has changed.
class TrialSource {
 public:
  explicit TrialSource(const ExperimentState& state);

  // Empty if there is no end to them.
  std::optional<std::size_t> remaining() const;
  Value next_config() const;

 private:
  void skip_grid_points_that_ran();

  const ExperimentState& state_;
  Space space_;
  std::optional<std::size_t> total_;
  std::size_t first_;  // How many had been drawn when this was made.
  // If a grid was widened: the indexes into it that are left.
  std::optional<std::vector<std::size_t>> left_;
};

// Throws if the experiment cannot go on with this space.
void check_wider_space(const ExperimentState& state, const Value& space, std::size_t num_samples);

// The larger of the settings' and the amendments'. Empty if it is unlimited.
std::optional<std::size_t> samples_wanted(const ExperimentState& state);

}  // namespace waypost
