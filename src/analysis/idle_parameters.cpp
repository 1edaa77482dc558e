#include "analysis/findings.h"

namespace waypost {

IdleParameters::IdleParameters(const ExperimentState& state, const ParameterTable& table)
    : table_(table) {
  constexpr std::size_t kLeastTries = 20;
  for (std::size_t axis = 0; axis < table.axes().size(); ++axis) {
    std::size_t tries = 0;
    std::set<double> values;
    for (const Trial& trial : state.trials()) {
      const double coordinate = table.point(trial.index)[axis];
      if (std::isnan(coordinate) || trial.history.empty()) continue;
      ++tries;
      values.insert(coordinate);
    }
    if (values.size() > 1 && tries >= std::max(kLeastTries, 3 * table.parameters().size())) {
      idle_.insert(table.parameters()[table.parameter_of(axis)]);
    }
  }
}

void IdleParameters::rule_out(const std::vector<Importances::Share>& shares) {
  constexpr double kNegligibleShare = 0.01;
  for (const Importances::Share& each : shares) {
    if (each.share + each.error >= kNegligibleShare) idle_.erase(each.parameter);
  }
}

void IdleParameters::rule_out_effects(const MetricAnalysis& analysis) {
  constexpr double kLeastExplained = 0.5;
  const Importances& found = analysis.importances;
  const bool is_constant = !analysis.finals.data.samples.empty() && found.shares.empty();
  if (is_constant) return;
  if (!found.doubt().empty() || found.explained < kLeastExplained) idle_.clear();
  rule_out(found.shares);
  has_effects_ = true;
}

void IdleParameters::rule_out_effects(const GoodTrials& good) {
  if (!idle_.empty()) rule_out(total_effects(table_, good.models));
  for (std::size_t axis = 0; axis < table_.axes().size() && !good.best.empty(); ++axis) {
    const std::string& parameter = table_.parameters()[table_.parameter_of(axis)];
    if (idle_.contains(parameter) && moves_the_best(axis, good)) idle_.erase(parameter);
  }
}

// An effect that is small in the whole space may still be as large as the gaps among the best.
bool IdleParameters::moves_the_best(std::size_t axis, const GoodTrials& good) const {
  constexpr double kShareOfGap = 0.1;
  constexpr double kLeastMove = 0.01;  // In deviations of the trials' values.
  constexpr std::size_t kSteps = 8;
  const MetricAnalysis& analysis = good.analysis;
  Cube::Point point = table_.point(good.best.front()->trial);
  if (std::isnan(point[axis]) || !analysis.models) return false;
  std::vector<GaussianProcess::Sample> samples;
  for (std::size_t step = 0; step < kSteps; ++step) {
    point[axis] = table_.axes()[axis].snap((static_cast<double>(step) + 0.5) / kSteps);
    samples.push_back(table_.sample_at(point));
  }
  std::vector<double> moves;
  for (const ResponseModels::Model& model : analysis.models->models()) {
    const auto [least, most] = std::ranges::minmax(model(samples));
    moves.push_back(most - least);
  }
  const double gap =
      good.best.front()->scores.back() - good.best[good.best.size() / 5]->scores.back();
  const double unexplained = std::sqrt(1 - analysis.importances.explained);
  return std::ranges::min(moves) >
         std::max({kShareOfGap * gap / analysis.finals.unit, kLeastMove, unexplained / 2});
}

std::vector<Advice> IdleParameters::advice() const {
  std::vector<Advice> found;
  for (const std::string& parameter : has_effects_ ? idle_ : std::set<std::string>()) {
    found.push_back({"no_effect", parameter,
                     text("{} had no effect that these trials show. Fix it at one value, or check "
                          "that the training code uses it.",
                          parameter)});
  }
  return found;
}

}  // namespace waypost
