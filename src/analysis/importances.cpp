#include "analysis/importances.h"

#include <bit>

#include "numeric/statistics.h"
#include "search/sobol.h"

namespace waypost {
namespace {

constexpr std::size_t kLeastTrials = 4;
constexpr std::size_t kLeastTrustedTrials = 10;
constexpr std::size_t kLeastTrustedWhole = 3;
constexpr double kLeastTrustedExplained = 0.3;
// The time grows with the square of the number of axes.
constexpr std::size_t kMaxAxes = 256;

std::string why_no_shares(const ExperimentState& state, const ParameterTable& table,
                          const std::string& metric, std::size_t trials) {
  if (table.axes().empty()) return "No parameter varies in this search.";
  if (table.axes().size() > kMaxAxes) {
    return text("Importances take {} parameters at most, and this search has {}.", kMaxAxes,
                table.axes().size());
  }
  if (trials >= kLeastTrials) return {};
  std::string hint = " Run more.";
  if (trials == 0 && !state.trials().empty() && !state.trials().front().history.empty()) {
    hint = did_you_mean(metric, leaf_paths(state.trials().front().history.back().metrics));
  }
  return text(
      "Importances need {} trials that have reported '{}' and neither failed nor were cloned, and "
      "there are {}.{}",
      kLeastTrials, metric, trials, hint);
}

}  // namespace

std::vector<Importances::Share> total_effects(const ParameterTable& table,
                                              const ResponseModels& models) {
  const std::size_t count = table.parameters().size();
  const std::size_t axes = table.axes().size();
  const std::size_t draws =
      std::bit_floor(std::clamp<std::size_t>(100'000 / (count * axes), 32, 1024));
  const SobolSequence sequence(2 * count, Random(0));
  std::vector<Cube::Point> pairs;  // Each has two quantiles for each parameter.
  pairs.reserve(draws);
  for (std::size_t i = 0; i < draws; ++i) pairs.push_back(sequence.point(i));
  const auto predictions = [&](std::optional<std::size_t> redrawn) {
    std::vector<GaussianProcess::Sample> samples;
    for (Cube::Point pair : pairs) {
      if (redrawn) pair[*redrawn] = pair[count + *redrawn];
      samples.push_back(table.sample_at(table.point_at(pair)));
    }
    std::vector<std::vector<double>> by_model;
    for (const ResponseModels::Model& model : models.models()) by_model.push_back(model(samples));
    return by_model;
  };

  const std::vector<std::vector<double>> before = predictions(std::nullopt);
  // A model that has found nothing gives equal shares.
  constexpr double kLeastEffect = 1e-12;
  std::vector effects(count, std::vector(before.size(), kLeastEffect));
  std::vector totals(before.size(), 0.0);
  for (std::size_t parameter = 0; parameter < count; ++parameter) {
    const std::vector<std::vector<double>> after = predictions(parameter);
    for (std::size_t model = 0; model < before.size(); ++model) {
      double& effect = effects[parameter][model];
      for (std::size_t i = 0; i < draws; ++i)
        effect += std::pow(after[model][i] - before[model][i], 2);
      totals[model] += effect;
    }
  }
  std::vector<Importances::Share> shares;
  for (std::vector<double>& by_model : effects) {
    std::ranges::transform(by_model, totals, by_model.begin(), std::divides());
    shares.push_back({table.parameters()[shares.size()], mean_of(by_model),
                      std::min(jackknife_error(by_model), 0.5)});
  }
  std::ranges::stable_sort(shares, std::greater(), &Importances::Share::share);
  return shares;
}

MetricAnalysis::MetricAnalysis(const ExperimentState& state, const ParameterTable& table,
                               const Objective& objective)
    : outcomes(outcomes_of(state, objective)) {
  importances.trials = outcomes.size();
  importances.estimated =
      static_cast<std::size_t>(std::ranges::count(outcomes, false, &Outcome::is_whole));
  importances.problem = why_no_shares(state, table, objective.metric, outcomes.size());
  if (!importances.problem.empty()) return;
  finals = final_scores(table, outcomes);
  if (finals.unit == 0) {
    importances.problem =
        text("All trials have the same '{}', so no parameter matters to it.", objective.metric);
    return;
  }
  models.emplace(finals.data);
  importances.shares = total_effects(table, *models);
  importances.explained = models->explained();
}

Importances importances(const ExperimentState& state, const Objective& objective) {
  return MetricAnalysis(state, ParameterTable(state), objective).importances;
}

std::string Importances::doubt() const {
  if (shares.empty()) return {};
  if (trials < kLeastTrustedTrials) return text("There are only {} trials. Run more.", trials);
  if (trials - estimated < kLeastTrustedWhole) {
    return text("Only {} of the {} trials ran to their end. Let more finish.", trials - estimated,
                trials);
  }
  if (explained >= kLeastTrustedExplained) return {};
  return text(
      "The parameters predict only {:.0f}% of how the trials differ. The rest is noise, or needs "
      "more trials.",
      100 * explained);
}

Value Importances::describe() const {
  Value::Map by_parameter;
  Value::Map errors;
  for (const Share& each : shares) {
    by_parameter.emplace_back(each.parameter, each.share);
    errors.emplace_back(each.parameter, each.error);
  }
  const auto or_null = [](const std::string& sentence) {
    return sentence.empty() ? Value() : Value(sentence);
  };
  return Value::Map{{"shares", by_parameter},     {"errors", errors},
                    {"explained", explained},     {"trials", trials},
                    {"estimated", estimated},     {"doubt", or_null(doubt())},
                    {"problem", or_null(problem)}};
}

}  // namespace waypost
