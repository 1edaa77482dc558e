#include "results.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "analysis/advice.h"
#include "analysis/importances.h"
#include "buckets.h"
#include "experiment/experiment_reader.h"
#include "experiment/summary_reader.h"
#include "experiment/trial_directories.h"
#include "follower.h"
#include "numeric/metric_names.h"
#include "search/space.h"
#include "state/ranking.h"
#include "state/result_view.h"
#include "state/stop_reason.h"
#include "state/summary.h"
#include "values.h"

namespace waypost::python {
namespace {

Results read_results(nb::handle path) {
  const ExperimentDirectory directory = experiment_at(path);
  const auto state = std::make_shared<ExperimentState>();
  const bool is_live =
      without_gil([&] { return directory.replay([&](const Fact& fact) { state->apply(fact); }); });
  return Results(state, is_live);
}

Results read_summary_results(nb::handle path) {
  const ExperimentDirectory directory = experiment_at(path);
  const ExperimentSummary summary = without_gil([&] { return read_summary(directory); });
  return Results(summary.state, summary.is_live);
}

nb::list history(const Results& self, std::size_t index, std::size_t start) {
  const Trial& trial = self.state->trial(index);
  nb::list rows;
  for (std::size_t i = start; i < trial.history.size(); ++i) {
    rows.append(to_python(ResultView(trial, trial.history[i]).all_keys(*self.state)));
  }
  return rows;
}

// Returns each trial's best value, signed so that larger is better, or None if it has none.
nb::object best_values(const Results& self, const nb::str& metric, const std::string& mode) {
  const Objective objective{from_str(metric), parse_mode(mode)};
  Value::List values;
  for (const Trial& trial : self.state->trials()) {
    Score best;
    for (const TrialResult& result : trial.history) {
      best = std::max(best, ResultView(trial, result).score(objective));
    }
    values.emplace_back(best.signed_value());
  }
  return to_python(values);
}

nb::object checkpoints(const Results& self, std::size_t index) {
  const Trial& trial = self.state->trial(index);
  Value::List best;
  for (const TrialCheckpoint* checkpoint : best_checkpoints(self.state->settings(), trial)) {
    best.push_back(summarize_checkpoint(*self.state, trial, *checkpoint));
  }
  const auto [owner, latest] = self.state->latest_state(trial, trial.shown_generation());
  Value::List all;
  for (const TrialCheckpoint& each : trial.checkpoints) {
    if (each.committed()) all.push_back(summarize_checkpoint(*self.state, trial, each));
  }
  return to_python(Value::Map{
      {"experiment", self.state->settings().experiment_id},
      {"latest", latest != nullptr ? Value::List{owner->directory, latest->name} : Value()},
      {"best", best},
      {"all", all}});
}

nb::object describe_objectives(const Results& self) {
  nb::list pairs;
  for (const Objective& each : self.state->settings().goal.objectives) {
    pairs.append(nb::make_tuple(to_str(each.metric), to_str(mode_name(each.mode))));
  }
  return pairs;
}

std::vector<Objective> objectives_from(nb::handle pairs) {
  std::vector<Objective> objectives;
  for (const nb::handle pair : pairs)
    objectives.push_back({from_str(pair[0]), parse_mode(from_str(pair[1]))});
  return objectives;
}

// Returns how far beyond each bound the values are, which is at most 0 if they are within it.
nb::object violations(nb::handle constraints, nb::handle values) {
  const Value reported = to_value(values);
  const Goal::Lookup number = [&](const std::string& metric) {
    return reported[metric].as_number();
  };
  Value::List excesses;
  for (const auto& margin : Goal::parse({}, {}, to_value(constraints)).outputs(number, number)) {
    excesses.emplace_back(margin && !std::isnan(*margin) ? -*margin : HUGE_VAL);
  }
  return to_python(excesses);
}

// Returns the index of the best dict of metrics. The first wins a tie.
std::optional<std::size_t> best_of(const nb::list& rows, const nb::str& metric,
                                   const std::string& mode) {
  const Objective objective{from_str(metric), parse_mode(mode)};
  Encoder encoder([](Encoder& /*encoder*/, nb::handle /*object*/) { return Value(); });
  std::optional<std::size_t> best;
  Score best_score;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Score score = objective.score(encoder.encode(rows[i]));
    if (score <= best_score) continue;
    best = i;
    best_score = score;
  }
  return best;
}

}  // namespace

Results::Results(std::shared_ptr<const ExperimentState> shared_state, bool was_live)
    : state(std::move(shared_state)),
      varying_paths(Space(state->space()).varying_paths()),
      is_live(was_live) {}

void bind_results(nb::module_& module) {
  module.def("best_of", best_of);
  module.def(
      "check_goal",
      [](nb::handle metric, nb::handle mode, nb::handle constraints) {
        Goal::parse(to_value(metric), to_value(mode), to_value(constraints));
      },
      nb::arg("metric").none(), nb::arg("mode").none(), nb::arg("constraints").none());
  module.def("violations", violations);
  module.def("usual_mode", [](const nb::str& metric) {
    const std::optional<Mode> mode = usual_mode(from_str(metric));
    return to_python(mode ? Value(mode_name(*mode)) : Value());
  });
  module.def("holds_experiment", [](nb::handle path) {
    const ExperimentDirectory directory = experiment_at(path);
    return without_gil([&] { return directory.holds_experiment(); });
  });
  module.def("require_experiment", [](nb::handle path) {
    const ExperimentDirectory directory = experiment_at(path);
    without_gil([&] { require_experiment(directory); });
  });
  module.def("find_trial_directory", [](nb::handle path, nb::handle trial) {
    const ExperimentDirectory directory = experiment_at(path);
    const std::string wanted = from_str(trial);
    return to_python(without_gil([&] { return find_trial_directory(directory, wanted); }));
  });
  module.def("trial_path", [](nb::handle path, nb::handle name) {
    const ExperimentDirectory directory(local_filesystem(), from_str(path));
    return to_str(directory.trial_path(from_str(name)));
  });
  module.def("did_you_mean", [](nb::handle word, nb::handle candidates) {
    return to_str(did_you_mean(from_str(word), to_value(candidates).strings()));
  });

  nb::class_<Results>(module, "Results")
      .def_static("read", read_results)
      .def_static("read_summary", read_summary_results)
      .def("is_live", [](const Results& self) { return self.is_live; })
      .def("__len__", [](const Results& self) { return self.state->trials().size(); })
      .def("settings", [](const Results& self) { return to_python(self.state->settings().stored); })
      .def("objective",
           [](const Results& self) -> nb::object {
             const std::optional<Objective>& objective = self.state->settings().objective;
             if (!objective) return nb::none();
             return nb::make_tuple(to_str(objective->metric), to_str(mode_name(objective->mode)));
           })
      .def("objectives", describe_objectives)
      .def("pareto_front",
           [](const Results& self, nb::handle objectives) {
             const Goal goal{objectives_from(objectives), self.state->settings().goal.constraints};
             return to_python(Value::list_of(pareto_front(*self.state, goal)));
           })
      .def("is_any_feasible",
           [](const Results& self) {
             return std::ranges::any_of(self.state->trials(), [&](const Trial& trial) {
               return meets_constraints(trial, self.state->settings().goal);
             });
           })
      .def("nearest_to_feasible",
           [](const Results& self) { return nearest_to_feasible(*self.state); })
      .def("importances",
           [](const Results& self, const nb::str& metric, const std::string& mode) {
             const Objective objective{from_str(metric), parse_mode(mode)};
             return to_python(
                 without_gil([&] { return importances(*self.state, objective).describe(); }));
           })
      .def("explain",
           [](const Results& self, nb::handle pairs) {
             const std::vector<Objective> objectives = objectives_from(pairs);
             return to_python(without_gil([&] { return explain(*self.state, objectives); }));
           })
      .def("mode_of",
           [](const Results& self, const nb::str& metric) {
             const std::optional<Mode> mode = self.state->settings().mode_of(from_str(metric));
             return to_python(mode ? Value(mode_name(*mode)) : Value());
           })
      .def("with_status",
           [](const Results& self, const std::string& status) {
             nb::list indexes;
             for (const Trial& trial : self.state->trials()) {
               if (status_name(trial.status) == status) indexes.append(trial.index);
             }
             return indexes;
           })
      .def("stopped_early",
           [](const Results& self) {
             nb::list indexes;
             for (const Trial& trial : self.state->trials()) {
               if (was_stopped_early(*self.state, trial)) indexes.append(trial.index);
             }
             return indexes;
           })
      .def("summary",
           [](const Results& self, std::size_t index) {
             return to_python(
                 summarize_trial(*self.state, self.state->trial(index), self.varying_paths));
           })
      .def("directories",
           [](const Results& self) {
             nb::list pairs;
             for (const Trial& trial : self.state->trials()) {
               pairs.append(nb::make_tuple(to_str(trial.id), to_str(trial.directory)));
             }
             return pairs;
           })
      .def("rows", [](const Results& self,
                      std::size_t index) { return self.state->trial(index).history.size(); })
      .def("config",
           [](const Results& self, std::size_t index) {
             return to_python(last_config(self.state->trial(index)));
           })
      .def("lineage",
           [](const Results& self, std::size_t index) {
             return to_python(summarize_lineage(*self.state, self.state->trial(index)));
           })
      .def("recent_endings",
           [](const Results& self) {
             return to_python(Value::list_of(self.state->recent_endings()));
           })
      .def("history", history)
      .def("best_values", best_values)
      .def("checkpoints", checkpoints)
      .def(
          "best_trial",
          [](const Results& self, const nb::str& metric, const std::string& mode,
             const std::string& scope, bool skip_infinite) {
            return best_trial(*self.state, {from_str(metric), parse_mode(mode)}, scope,
                              skip_infinite);
          },
          nb::arg("metric"), nb::arg("mode"), nb::arg("scope"), nb::kw_only(),
          nb::arg("skip_infinite"));

  nb::class_<Follower<SummaryReader>>(module, "SummaryReader")
      .def(nb::init<nb::handle>())
      .def("refresh", [](Follower<SummaryReader>& self) {
        const ExperimentSummary summary = self.refresh();
        return Results(summary.state, summary.is_live);
      });
}

}  // namespace waypost::python
