#include "analysis/advice.h"

#include "analysis/noise.h"
#include "numeric/statistics.h"
#include "numeric/warp.h"
#include "search/parameters.h"
#include "state/ranking.h"

namespace waypost {
namespace {

constexpr std::size_t kLeastAdvisedTrials = 10;
// The search was still improving if this last share of its trials gained enough on the others.
constexpr double kLateShare = 0.2;

// A few poor trials can hold most of the variance, and hide what matters among the good ones. So
// advice goes by models of values in which those are squeezed.
ResponseModels models_of_good_trials(const MetricAnalysis& analysis) {
  GaussianProcess::Data data = analysis.finals.data;
  std::vector<double> scores;
  scores.reserve(data.samples.size());
  for (const GaussianProcess::Sample& each : data.samples) scores.push_back(each.values.front());
  const Warp warp(std::move(scores));
  for (GaussianProcess::Sample& each : data.samples)
    each.values.front() = warp(each.values.front());
  return ResponseModels(data);
}

class Adviser {
 public:
  Adviser(const ExperimentState& state, const ParameterTable& table)
      : state_(state), table_(table) {
    for (std::size_t axis = 0; axis < table.axes().size(); ++axis) {
      if (is_well_tried(axis)) idle_.insert(table.parameters()[table.parameter_of(axis)]);
    }
  }

  // Call this for each objective, and for each constraint's metric.
  void rule_out_effects(const MetricAnalysis& analysis, const ResponseModels* of_good_trials) {
    constexpr double kLeastExplained = 0.5;
    constexpr double kNegligibleShare = 0.01;
    const Importances& found = analysis.importances;
    if (found.trials >= kLeastAdvisedTrials && found.shares.empty()) return;  // It never varies.
    if (!found.doubt().empty() || found.explained < kLeastExplained) idle_.clear();
    const auto rule_out = [&](const std::vector<Importances::Share>& shares) {
      for (const Importances::Share& each : shares) {
        if (each.share + each.error >= kNegligibleShare) idle_.erase(each.parameter);
      }
    };
    rule_out(found.shares);
    if (!idle_.empty() && of_good_trials != nullptr)
      rule_out(total_effects(table_, *of_good_trials));
    has_effects_ = true;
  }

  void advise_on_objective(const Objective& objective, const MetricAnalysis& analysis,
                           const ResponseModels& of_good_trials) {
    std::vector<const Outcome*> best;
    for (const Outcome& each : analysis.outcomes) {
      const bool counts = each.is_whole && !std::isnan(each.scores.back());
      if (counts && meets_constraints(state_.trial(each.trial), state_.settings().goal))
        best.push_back(&each);
    }
    if (best.size() < 2) return;
    std::ranges::stable_sort(best, std::greater(),
                             [](const Outcome* each) { return each->scores.back(); });
    const Noise noise = noise_of(table_, analysis, best);
    for (std::size_t axis = 0; axis < table_.axes().size() && analysis.importances.doubt().empty();
         ++axis) {
      check_edges(axis, best, of_good_trials);
    }
    check_late_gain(objective, best, noise);
    check_ties(objective, best, noise);
  }

  void advise_on_front(const std::vector<Objective>& objectives) {
    constexpr double kLateShareOfFront = 0.4;
    const auto front = pareto_front(state_, {objectives, state_.settings().goal.constraints});
    const auto late =
        std::ranges::count_if(front, [&](std::size_t trial) { return is_late(trial); });
    if (state_.trials().size() < 2 * kLeastAdvisedTrials || late < 2 ||
        static_cast<double>(late) < kLateShareOfFront * static_cast<double>(front.size())) {
      return;
    }
    add("improving", {},
        text(
            "The search was still improving: {} of the front's {} trials are among the last fifth. "
            "Raise num_samples or the budget, and run it again.",
            late, front.size()));
  }

  Value::List take() {
    if (!has_effects_) idle_.clear();
    for (const std::string& parameter : idle_) {
      add("no_effect", parameter,
          text("{} had no effect that these trials show. Fix it at one value, or check that "
               "the training code uses it.",
               parameter));
    }
    return std::move(advice_);
  }

 private:
  void add(std::string_view kind, Value parameter, const std::string& message) {
    advice_.emplace_back(
        Value::Map{{"kind", kind}, {"parameter", std::move(parameter)}, {"message", message}});
  }

  bool is_late(std::size_t trial) const {
    return static_cast<double>(trial) >=
           (1 - kLateShare) * static_cast<double>(state_.trials().size());
  }

  // Only then does the lack of an effect mean anything.
  bool is_well_tried(std::size_t axis) const {
    constexpr std::size_t kLeastTries = 20;
    std::size_t tries = 0;
    std::set<double> values;
    for (const Trial& trial : state_.trials()) {
      const double coordinate = table_.point(trial.index)[axis];
      if (std::isnan(coordinate) || trial.history.empty()) continue;
      ++tries;
      values.insert(coordinate);
    }
    return values.size() > 1 && tries >= std::max(kLeastTries, 3 * table_.parameters().size());
  }

  // The best trials must lie near the edge, and every model must find that the last step towards it
  // still gains.
  void check_edges(std::size_t axis, std::span<const Outcome* const> best,
                   const ResponseModels& models) {
    constexpr std::size_t kLeaders = 3;
    constexpr double kNearEdge = 0.25;
    constexpr double kLastStep = 0.1;
    constexpr double kLeastGain = 0.05;  // In deviations of the trials' values.
    const Axis& shape = table_.axes()[axis];
    if (!shape.ordered || (shape.is_discrete() && shape.levels < 3) ||
        std::isnan(table_.point(best.front()->trial)[axis]))
      return;
    std::vector<Cube::Point> leaders;
    std::vector<double> coordinates;
    for (const Outcome* each : best.first(std::min(best.size(), kLeaders))) {
      const Cube::Point& point = table_.point(each->trial);
      if (!std::isnan(point[axis])) coordinates.push_back(leaders.emplace_back(point)[axis]);
    }
    const bool is_upper = coordinates.front() > 0.5;
    const double edge = shape.snap(is_upper ? 1 - 0x1p-53 : 0);
    const double inward = is_upper ? -1 : 1;
    double inner = shape.snap(edge + inward * kLastStep);
    if (inner == edge) inner = shape.middle_of(shape.level_at(edge) + inward);
    const bool is_coarse = shape.is_discrete() && shape.levels <= 1 / kLastStep;
    if (std::abs(coordinates.front() - edge) > (is_coarse ? 0 : 1.5 * kLastStep) ||
        std::abs(median_of(coordinates) - edge) > std::max(kNearEdge, std::abs(inner - edge))) {
      return;
    }

    std::vector<GaussianProcess::Sample> at_edge;
    std::vector<GaussianProcess::Sample> within;
    for (Cube::Point& point : leaders) {
      point[axis] = inner;
      within.push_back(table_.sample_at(point));
      point[axis] = edge;
      at_edge.push_back(table_.sample_at(point));
    }
    std::vector<double> gains;
    for (const ResponseModels::Model& model : models.models())
      gains.push_back(mean_of(model(at_edge)) - mean_of(model(within)));
    const Value bound = table_.value_at(leaders.front(), axis);
    if (mean_of(gains) < std::max(kLeastGain, jackknife_error(gains)) || !bound.is_number()) return;
    const std::string& parameter = table_.parameters()[table_.parameter_of(axis)];
    const auto described = std::ranges::find(parameters_, parameter, &Parameter::path);
    if (described != parameters_.end() && described->kind == Parameter::Kind::kNumber &&
        !described->low)
      return;
    add("edge", parameter,
        text("The best values of {} lie at the {} edge of its range, {:.4g}. If it can go {}, "
             "widen the range.",
             parameter, is_upper ? "upper" : "lower", bound.number(),
             is_upper ? "higher" : "lower"));
  }

  void check_late_gain(const Objective& objective, std::span<const Outcome* const> best,
                       const Noise& noise) {
    constexpr double kLeastGain =
        0.02;  // As a share of the gap between the first trials and the best.
    const auto earlier =
        std::ranges::find_if(best, [&](const Outcome* each) { return !is_late(each->trial); });
    if (earlier == best.begin() || earlier == best.end()) return;
    std::vector<const Outcome*> first(std::min(best.size(), kLeastAdvisedTrials));
    std::ranges::partial_sort_copy(best, first, {}, &Outcome::trial, &Outcome::trial);
    std::vector<double> usual;
    usual.reserve(first.size());
    for (const Outcome* each : first) usual.push_back(each->scores.back());
    const double now = best.front()->scores.back();
    const double before = (*earlier)->scores.back();
    if (now - before <= std::max(2 * noise.deviation, kLeastGain * (now - median_of(usual))))
      return;
    const double sign = objective.mode == Mode::kMax ? 1 : -1;
    add("improving", {},
        text("The search was still improving: its last fifth took {} from {:.4g} to {:.4g}. "
             "Raise num_samples or the budget, and run it again.",
             objective.metric, sign * before, sign * now));
  }

  void check_ties(const Objective& objective, std::span<const Outcome* const> best,
                  const Noise& noise) {
    const auto ties = std::ranges::count_if(best, [&](const Outcome* each) {
      return best.front()->scores.back() - each->scores.back() < 2 * noise.deviation;
    });
    if (ties < 2) return;
    add("noise", {},
        text("The best {} trials are within noise of each other: {} varies by about {:.2g} {}. "
             "Take the cheapest, or run them again with several seeds.",
             ties, objective.metric, noise.deviation, noise.source));
  }

  const ExperimentState& state_;
  const ParameterTable& table_;
  std::vector<Parameter> parameters_ = parameters_of(state_.space());
  std::set<std::string> idle_;  // The parameters that have shown no effect so far.
  bool has_effects_ = false;
  Value::List advice_;
};

}  // namespace

Value explain(const ExperimentState& state, const std::vector<Objective>& objectives) {
  const ParameterTable table(state);
  Adviser adviser(state, table);
  Value::List described;
  for (const Objective& objective : objectives) {
    const MetricAnalysis analysis(state, table, objective);
    Value::Map row{{"metric", objective.metric}, {"mode", mode_name(objective.mode)}};
    const Value found = analysis.importances.describe();
    row.insert(row.end(), found.map().begin(), found.map().end());
    described.emplace_back(std::move(row));

    std::optional<ResponseModels> of_good_trials;
    if (analysis.models && analysis.outcomes.size() >= kLeastAdvisedTrials)
      of_good_trials.emplace(models_of_good_trials(analysis));
    adviser.rule_out_effects(analysis, of_good_trials ? &*of_good_trials : nullptr);
    if (of_good_trials && objectives.size() == 1)
      adviser.advise_on_objective(objective, analysis, *of_good_trials);
  }
  if (objectives.size() > 1) adviser.advise_on_front(objectives);
  for (const Constraint& each : state.settings().goal.constraints) {
    adviser.rule_out_effects(
        MetricAnalysis(state, table, {each.metric, each.high ? Mode::kMin : Mode::kMax}), nullptr);
  }
  return Value::Map{{"importances", std::move(described)}, {"advice", adviser.take()}};
}

}  // namespace waypost
