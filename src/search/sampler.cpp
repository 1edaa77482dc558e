#include "search/sampler.h"

#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "search/bayesian_sampler.h"
#include "search/sobol.h"
#include "search/space.h"
#include "search/tpe.h"

namespace waypost {
namespace {

class RandomSampler final : public Sampler {
 public:
  RandomSampler(const SearcherSettings& settings, const Value& space, const Random& random,
                SamplerTraits traits)
      : space_(space),
        random_(random),
        constant_over_grid_(settings.constant_grid_search),
        traits_(traits) {}

  SamplerTraits traits() const override { return traits_; }

  Value propose(std::size_t number) override {
    if (!constant_over_grid_) return space_.config(number, random_);
    return space_.config_at_grid_point(number, random_.fork(number / space_.grid_points()));
  }

 private:
  Space space_;
  Random random_;
  bool constant_over_grid_;
  SamplerTraits traits_;
};

std::vector<EvaluatedPoint> parse_points(const Value& points) {
  std::vector<EvaluatedPoint> parsed;
  if (points.is_null()) return parsed;
  for (const Value& point : points.list()) {
    parsed.push_back({point.at("config"), point["value"], point["pruned_after"].as_number()});
  }
  return parsed;
}

}  // namespace

Observation Observation::of(Status status, std::vector<Measurement> curve) {
  const std::size_t results = curve.size();
  return {status, results, [curve = std::move(curve)](std::size_t index) { return curve[index]; }};
}

Observation Observation::of_outcome(const Goal& goal, const Value& value,
                                    std::optional<double> pruned_after) {
  if (value.is_null()) return of(Status::kFailed, {});
  const std::vector<std::string> metrics = goal.metrics();
  const Goal::Lookup number = [&](const std::string& metric) {
    const auto place =
        static_cast<std::size_t>(std::ranges::find(metrics, metric) - metrics.begin());
    return (goal.is_plain() ? value : item_at(value, place)).as_number();
  };
  if (!goal.standing(number, number, Goal::Unreported::kMet).has_scores())
    return of(Status::kFailed, {});
  return of(pruned_after ? Status::kCutShort : Status::kCompleted,
            {{.values = goal.outputs(number, number), .fidelity = pruned_after.value_or(0)}});
}

SearcherSettings SearcherSettings::parse(const Value& description, const Value& warm_start) {
  if (description.is_null()) return {};
  SearcherSettings settings{.kind = description.at("kind").string(),
                            .seed = description["seed"].optional_count(),
                            .points = description["points"],
                            .evaluated = parse_points(description["evaluated"]),
                            .constant_grid_search = description["constant_grid_search"].is_true(),
                            .max_t = description["max_t"].as_number()};
  if (const Value& name = description["time_attr"]; !name.is_null())
    settings.time_attr = name.string();
  if (const Value& name = description["cost"]; !name.is_null()) settings.cost = name.string();
  if (const Value& count = description["n_startup_trials"]; !count.is_null()) {
    if (!count.is_integer() || count.integer() < 0) {
      refuse("n_startup_trials must be a whole number of at least 0, not {}.", preview(count));
    }
    settings.startup_trials = count.count();
  }
  if (warm_start.is_null()) return settings;
  for (const Value& search : warm_start.list()) settings.warm_start.push_back(parse_points(search));
  return settings;
}

std::unique_ptr<Sampler> make_sampler(const SearcherSettings& settings, const Value& space,
                                      const Random& random) {
  const std::string& kind = settings.kind;
  if (kind == "random" || kind == "python") {
    return std::make_unique<RandomSampler>(settings, space, random,
                                           SamplerTraits{.defers_to_user = kind == "python"});
  }
  if (kind == "sobol") return make_sobol_sampler(space, random);
  if (kind == "tpe") return make_tpe_sampler(settings, space, random);
  if (kind == "gp") return make_gp_sampler(settings, space, random);
  if (kind == "auto") return make_auto_sampler(settings, space, random);
  fail(ErrorKind::kUnsupported, "This release has no searcher '{}'. Upgrade Waypost.", kind);
}

}  // namespace waypost
