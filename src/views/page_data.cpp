#include "views/page_data.h"

#include <algorithm>

#include "base/json.h"
#include "state/ranking.h"
#include "state/result_view.h"
#include "state/summary.h"
#include "views/page_columns.h"
#include "views/page_storage.h"
#include "views/page_timeline.h"

namespace waypost {
namespace {

Value describe_trial(const Trial& trial, const PageParameters& parameters) {
  const Value summary = summarize_trial(trial, {});
  return Value::Map{{"id", trial.id},
                    {"name", trial.name},
                    {"status", status_name(trial.status)},
                    {"iteration", summary["iteration"]},
                    {"seconds", summary["seconds"]},
                    {"failures", trial.failures},
                    {"error", trial.error.is_map() ? page_cell(trial.error["message"]) : Value()},
                    {"parameters", parameters.cells(last_config(trial))}};
}

// The generations that are clones or have been cloned, each with the place of its parent.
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

  const std::optional<Objective>& objective = state.settings().objective;
  Value::List nodes;
  for (const auto& [key, place] : places) {
    const auto [index, number] = key;
    const Trial& trial = state.trial(index);
    const Generation& stretch = trial.generations[number];
    const auto after =
        std::ranges::upper_bound(trial.history, number, {}, &TrialResult::generation);
    const TrialResult* last = after == trial.history.begin() ? nullptr : &*std::prev(after);
    if (last != nullptr && last->generation != number) last = nullptr;
    const bool is_scored = last != nullptr && objective;
    nodes.emplace_back(Value::Map{
        {"trial", index},
        {"generation", number},
        {"current", number == trial.shown_generation()},
        {"parent", stretch.origin ? Value(places.at(key_of(*stretch.origin))) : Value()},
        {"from", stretch.start_iteration()},
        {"to", last != nullptr ? last->iteration : stretch.start_iteration()},
        {"score", is_scored ? ResultView(trial, *last).number(objective->metric) : std::nullopt},
        {"parameters", parameters.cells(stretch.config)}});
  }
  return nodes;
}

}  // namespace

PageData read_page_data(const ExperimentDirectory& directory) {
  PageTimeline timeline;
  PageStorage storage;
  std::map<std::size_t, std::size_t> most_ranks;
  const Ledger ledger = directory.read(
      [&](const ExperimentState& so_far, const Fact& fact, bool /*is_first_report*/) {
        timeline.observe(so_far, fact);
        storage.observe(fact);
        if (const auto* started = std::get_if<fact::Started>(&fact)) {
          std::size_t& ranks = most_ranks[started->trial];
          ranks = std::max(ranks, started->workers.value_or(1));
        }
      });
  const ExperimentState& state = ledger.state();
  const std::optional<Objective>& objective = state.settings().objective;
  const Value best = objective ? best_trial(state, *objective, "last", true) : std::nullopt;
  const PageParameters parameters(state);
  Value::List trials;
  Value::List files;
  for (const Trial& trial : state.trials()) {
    trials.push_back(describe_trial(trial, parameters));
    files.emplace_back(Value::Map{{"directory", trial.directory},
                                  {"ranks", most_ranks[trial.index]},
                                  {"error", trial.error}});
  }

  Value page = Value::Map{{"live", timeline.is_live()},
                          {"best", best},
                          {"parameters", parameters.names()},
                          {"constants", parameters.constants()}};
  page.set("mode", objective ? Value(objective->mode == Mode::kMax ? "max" : "min") : Value());
  page.set("trials", std::move(trials));
  page.set("metrics", page_metrics(state));
  page.set("timeline", timeline.to_value());
  page.set("lineage", describe_lineage(state, parameters));
  page.set("storage", storage.to_value(ledger));
  return {to_json(page),
          Value::Map{{"live", timeline.is_live()},
                     {"best", best},
                     {"log_names", Value::list_of(state.settings().agent.logs.names)},
                     {"trials", std::move(files)}}};
}

}  // namespace waypost
