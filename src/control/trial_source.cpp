#include "control/trial_source.h"

#include <algorithm>

#include "base/json.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxWidenedGrid = 1'000'000;

bool holds_tag(const Value& value, std::string_view tag) {
  if (value.is_list()) {
    return std::ranges::any_of(value.list(),
                               [&](const Value& item) { return holds_tag(item, tag); });
  }
  return value.is_map() && std::ranges::any_of(value.map(), [&](const auto& member) {
           return member.first == tag || holds_tag(member.second, tag);
         });
}

}  // namespace

std::optional<std::size_t> samples_wanted(const ExperimentState& state) {
  const std::optional<std::size_t> own = state.settings().num_samples;
  return own ? std::max(own, state.amendments().num_samples) : std::nullopt;
}

void check_wider_space(const ExperimentState& state, const Value& space, std::size_t num_samples) {
  for (const Value* each : {&space, &state.space()}) {
    if (holds_tag(*each, "$object") || holds_tag(*each, "$computed")) {
      refuse(
          "A space with objects or sample_from functions cannot be widened, since stored "
          "configs refer to their places in it. Start another search.");
    }
  }
  for (const auto& [key, member] : state.space().map()) {
    if (space.find(key) == nullptr)
      refuse("The wider space lacks '{}'. Give the whole space.", key);
  }
  const std::size_t points = Space(space).grid_points();
  if (points > 1 && num_samples > kMaxWidenedGrid / points) {
    refuse("A widened grid may have {} trials at most.", kMaxWidenedGrid);
  }
}

TrialSource::TrialSource(const ExperimentState& state)
    : state_(state), space_(state.space()), first_(state.sampled()) {
  const std::optional<std::size_t> samples = samples_wanted(state);
  std::size_t total = 0;
  if (samples && !__builtin_mul_overflow(*samples, space_.grid_points(), &total)) total_ = total;
  if (!state.amendments().space.is_null() && space_.grid_points() > 1 && total_ &&
      *total_ <= kMaxWidenedGrid) {
    skip_grid_points_that_ran();
  }
}

void TrialSource::skip_grid_points_that_ran() {
  const auto point_of = [paths = space_.grid_paths()](const Value& config) {
    std::string point;
    for (const std::string& path : paths) {
      const Value* value = find_parameter(config, path);
      append_json(point, Value::List{value != nullptr ? *value : Value()});
    }
    return point;
  };
  std::map<std::string, std::size_t> ran;
  for (const Trial& trial : state_.trials()) {
    if (!trial.generations.front().origin) ++ran[point_of(trial.generations.front().config)];
  }
  left_.emplace();
  for (std::size_t index = 0; index < *total_; ++index) {
    std::size_t& count = ran[point_of(space_.config(index, state_.settings().random("config")))];
    if (count > 0) {
      --count;
    } else {
      left_->push_back(index);
    }
  }
}

std::optional<std::size_t> TrialSource::remaining() const {
  if (left_) return left_->size() - (state_.sampled() - first_);
  if (!total_) return std::nullopt;
  return *total_ - std::min(*total_, state_.sampled());
}

Value TrialSource::next_config() const {
  const Random random = state_.settings().random("config");
  if (!left_) return space_.config(state_.sampled(), random);
  // A stream of its own, since an earlier trial may have had the same index.
  return space_.config(left_->at(state_.sampled() - first_), random.fork("widened"));
}

}  // namespace waypost
