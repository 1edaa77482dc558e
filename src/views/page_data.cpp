#include "views/page_data.h"

#include <algorithm>
#include <map>

#include "base/json.h"
#include "state/ranking.h"
#include "state/result_view.h"
#include "state/stop_reason.h"
#include "state/summary.h"
#include "views/chart_data.h"
#include "views/page_columns.h"
#include "views/page_metrics.h"
#include "views/page_storage.h"
#include "views/page_timeline.h"

namespace waypost {
namespace {

Value describe_trial(const ExperimentState& state, const Trial& trial,
                     const PageParameters& parameters) {
  const TrialResult* last = last_result(trial);
  return Value::Map{{"id", trial.id},
                    {"name", trial.name},
                    {"label", trial_label(trial)},
                    {"status", status_name(trial.status)},
                    {"stopped", was_stopped_early(state, trial)},
                    {"reason", describe_stop(trial)},
                    {"broken", Value::list_of(broken_constraints(trial, state.settings().goal))},
                    {"iteration", last != nullptr ? last->iteration : trial.iteration},
                    {"seconds", last != nullptr ? last->total_seconds : 0.0},
                    {"failures", trial.failures},
                    {"error", trial.error.is_map() ? page_cell(trial.error["message"]) : Value()},
                    {"parameters", parameters.cells(last_config(trial))}};
}

// Lists the generations that are clones or donors. A clone's "parent" is an index into the list.
Value describe_lineage(const ExperimentState& state, const PageParameters& parameters) {
  using Key = std::pair<std::size_t, std::size_t>;
  const auto key_of = [](const Origin& from) {
    return Key(from.trial, from.checkpoint.generation);
  };
  std::map<Key, std::size_t> places;
  for (const Trial& trial : state.trials()) {
    for (std::size_t number = 0; number < trial.generations.size(); ++number) {
      if (const std::optional<Origin>& origin = trial.generations[number].origin) {
        places.try_emplace({trial.index, number});
        places.try_emplace(key_of(*origin));
      }
    }
  }
  std::size_t next_place = 0;
  for (auto& [key, place] : places) place = next_place++;

  const std::vector<Objective>& objectives = state.settings().goal.objectives;
  Value::List nodes;
  for (const auto& [key, place] : places) {
    const auto [index, number] = key;
    const Trial& trial = state.trial(index);
    const Generation& generation = trial.generations[number];
    const auto after =
        std::ranges::upper_bound(trial.history, number, {}, &TrialResult::generation);
    const TrialResult* last = after == trial.history.begin() ? nullptr : &*std::prev(after);
    if (last != nullptr && last->generation != number) last = nullptr;
    const bool is_scored = last != nullptr && !objectives.empty();
    nodes.emplace_back(Value::Map{
        {"trial", index},
        {"generation", number},
        {"current", number == trial.shown_generation()},
        {"parent", generation.origin ? Value(places.at(key_of(*generation.origin))) : Value()},
        {"from", generation.start_iteration()},
        {"to", last != nullptr ? last->iteration : generation.start_iteration()},
        {"score",
         is_scored ? ResultView(trial, *last).number(objectives.front().metric) : std::nullopt},
        {"parameters", parameters.cells(generation.config)}});
  }
  return nodes;
}

}  // namespace

// Everything that the page has gathered from the facts so far.
class PageReader::Model {
 public:
  void apply(const Fact& fact);
  PageData page_data();
  const ExperimentState& state() const { return ledger_.state(); }

 private:
  Ledger ledger_;
  PageTimeline timeline_;
  PageStorage storage_;
  PageMetrics metrics_;
  std::map<std::size_t, std::size_t> max_ranks_;  // By trial.
};

void PageReader::Model::apply(const Fact& fact) {
  ledger_.replay(fact);
  timeline_.observe(ledger_.state(), fact);
  storage_.observe(fact);
  metrics_.observe(ledger_.state(), fact);
  if (const auto* started = std::get_if<fact::Started>(&fact)) {
    std::size_t& ranks = max_ranks_[started->trial];
    ranks = std::max(ranks, started->workers.value_or(1));
  }
}

PageData PageReader::Model::page_data() {
  const ExperimentState& state = ledger_.state();
  const std::optional<Objective>& objective = state.settings().objective;
  const std::vector<Objective>& objectives = state.settings().goal.objectives;
  const Value best =
      objective ? best_trial(state, *objective, "last", /*skip_infinite=*/true) : std::nullopt;
  const PageParameters parameters(state);
  Value::List trials;
  Value::List files;
  for (const Trial& trial : state.trials()) {
    trials.push_back(describe_trial(state, trial, parameters));
    files.emplace_back(Value::Map{{"directory", trial.directory},
                                  {"ranks", max_ranks_[trial.index]},
                                  {"error", trial.error}});
  }

  Value page = Value::Map{{"live", timeline_.is_live()},
                          {"best", best},
                          {"parameters", Value::list_of(parameters.names())},
                          {"constants", parameters.constants()}};
  page.set("mode", objectives.empty() ? Value() : Value(mode_name(objectives.front().mode)));
  page.set("trials", std::move(trials));
  page.set("metrics", metrics_.to_value(state));
  page.set("charts", chart_data(state, parameters, page["metrics"]["columns"]));
  page.set("timeline", timeline_.to_value());
  page.set("lineage", describe_lineage(state, parameters));
  page.set("storage", storage_.to_value(ledger_));
  return {to_json(page),
          Value::Map{{"live", timeline_.is_live()},
                     {"best", best},
                     {"log_names", Value::list_of(state.settings().agent.logs.names)},
                     {"trials", std::move(files)}}};
}

PageReader::PageReader(const ExperimentDirectory& directory)
    : reader_(directory, {.reset = [this] { model_ = std::make_unique<Model>(); },
                          .apply = [this](const Fact& fact) { model_->apply(fact); }}) {}

PageReader::~PageReader() = default;

std::optional<PageData> PageReader::refresh() {
  reader_.refresh();
  if (reader_.revision() == returned_revision_) return std::nullopt;
  PageData data = model_->page_data();
  returned_revision_ = reader_.revision();
  return data;
}

Value PageReader::importances() const {
  Value::List charts;
  for (const Objective& objective : model_->state().settings().goal.objectives) {
    charts.push_back(chart_importances(model_->state(), objective));
  }
  return charts;
}

}  // namespace waypost
