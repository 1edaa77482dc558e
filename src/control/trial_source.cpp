#include "control/trial_source.h"

#include <algorithm>

#include "base/json.h"
#include "base/member_index.h"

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

Random config_stream(const Settings& settings) {
  return Random(settings.searcher.seed.value_or(settings.seed)).fork("config");
}

}  // namespace

void check_searcher(const Settings& settings, const SchedulerTraits& scheduler,
                    const Value& space) {
  const Presets presets(space, settings.searcher.points);
  const SamplerTraits sampler =
      make_sampler(settings.searcher, space, config_stream(settings))->traits();
  if (sampler.learns && settings.searcher.goal.objectives.empty()) {
    refuse("The searcher needs a metric and a mode. Pass them to TuneConfig or to the searcher.");
  }
  if (!settings.goal.constraints.empty() && settings.goal.objectives.empty()) {
    refuse("A search with constraints needs a metric and a mode. Pass them to TuneConfig.");
  }
  if (scheduler.clones && (sampler.learns || sampler.defers_to_user)) {
    refuse(
        "This scheduler changes configs itself, so no searcher can learn from its trials. "
        "Remove search_alg.");
  }
}

std::optional<std::size_t> samples_wanted(const ExperimentState& state) {
  const std::optional<std::size_t> own = state.settings().num_samples;
  return own ? std::max(own, state.amendments().num_samples) : std::nullopt;
}

void check_wider_space(const Ledger& ledger, const Value& space, std::size_t num_samples) {
  const ExperimentState& state = ledger.state();
  for (const Value* each : {&space, &state.space()}) {
    if (holds_tag(*each, "$object") || holds_tag(*each, "$computed")) {
      refuse(
          "A space with objects or sample_from functions cannot be widened, since stored "
          "configs refer to their places in it. Start another search.");
    }
  }
  const MemberIndex wider(space);
  for (const auto& [key, member] : state.space().map()) {
    if (wider.find(key) == nullptr)
      refuse("The wider space lacks '{}'. Give the whole space.", key);
  }
  check_config_size(space, "param_space");
  check_searcher(state.settings(), ledger.scheduler().traits(), space);
  const std::size_t points = Space(space).grid_points();
  if (points > 1 && num_samples > kMaxWidenedGrid / points) {
    refuse("A widened grid may have {} trials at most.", kMaxWidenedGrid);
  }
}

TrialSource::TrialSource(const Ledger& ledger, RunInBackground background)
    : state_(ledger.state()),
      space_(state_.space()),
      random_(config_stream(state_.settings())),
      presets_(state_.space(), state_.settings().searcher.points),
      sampler_(ledger, random_, std::move(background)),
      first_(state_.sampled()) {
  if (const std::optional<std::size_t> samples = samples_wanted(state_)) {
    const std::size_t drawn = *samples - std::min(*samples, presets_.samples());
    std::size_t total = 0;
    if (!__builtin_mul_overflow(drawn, space_.grid_points(), &total) &&
        !__builtin_add_overflow(total, presets_.trials(), &total)) {
      total_ = total;
    }
  }
  if (!state_.amendments().space.is_null() && space_.grid_points() > 1 && total_ &&
      *total_ <= kMaxWidenedGrid) {
    skip_grid_points_that_ran();
  }
}

void TrialSource::skip_grid_points_that_ran() {
  const auto point_of = [paths = space_.grid_paths()](const Value& config) {
    std::string point;
    ParameterFinder finder(config);
    for (const std::string& path : paths) {
      const Value* value = finder.find(path);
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
    std::size_t& count = ran[point_of(space_.config(index, random_))];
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

TrialSource::Readiness TrialSource::prepare_config(const Budget& budget) {
  const std::size_t number = state_.sampled();
  if (left_ || number < presets_.trials()) return Readiness::kReady;
  if (sampler_.stops_trials() && !sampler_.has_begun_proposal()) {
    const Sampler* idle = sampler_.if_idle();
    if (idle == nullptr) return Readiness::kDeciding;
    if (!idle->can_finish_new_trial(budget)) return Readiness::kOverBudget;
  }
  return sampler_.prepare_proposal(number - presets_.trials()) ? Readiness::kReady
                                                               : Readiness::kDeciding;
}

Value TrialSource::next_config() {
  const std::size_t number = state_.sampled();
  // The widened grid draws from its own stream, since an earlier trial may have had the same index.
  if (left_) return space_.config(left_->at(number - first_), random_.fork("widened"));
  if (number < presets_.trials()) return presets_.config(number, random_.fork("preset"));
  return sampler_.propose(number - presets_.trials());
}

}  // namespace waypost
