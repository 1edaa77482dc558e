#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/json.h"
#include "search/sampler.h"
#include "values.h"

namespace waypost::python {
namespace {

SearcherSettings standalone_settings(const Value& description) {
  SearcherSettings settings = SearcherSettings::parse(description);
  settings.goal =
      Goal::parse(description["metric"], description["mode"], description["constraints"]);
  // The caller states how many steps a pruned trial ran, and those counts are compared exactly.
  settings.fidelity_grouping = FidelityGrouping::kExact;
  return settings;
}

// A sampler outside an experiment. It records its trials and their outcomes, from which a copy can
// be rebuilt. A Python object owns it. Call it with the GIL held.
class StandaloneSampler {
 public:
  // In a saved history, this number of steps marks a trial that was not pruned.
  static constexpr int kNotPruned = std::numeric_limits<int>::max();

  struct Outcome {
    int steps = kNotPruned;
    Value value;  // As in an EvaluatedPoint.
  };

  StandaloneSampler(nb::handle description, nb::handle space, std::uint64_t seed) {
    const SearcherSettings settings = standalone_settings(to_value(description));
    goal_ = settings.goal;
    sampler_ = make_sampler(settings, to_value(space), Random(seed));
  }

  nb::object propose(std::size_t number) const { return to_python(sampler_->propose(number)); }

  std::size_t add(Value config) {
    sampler_->add(config);
    trials_.push_back({std::move(config), std::nullopt});
    return trials_.size() - 1;
  }

  // Proposes and adds, without a round trip through Python.
  nb::tuple begin(std::size_t number) {
    const std::size_t trial = add(sampler_->propose(number));
    return nb::make_tuple(trial, to_python(trials_.back().config));
  }

  void end(std::size_t trial, const Outcome& outcome) {
    const auto pruned_after =
        outcome.steps == kNotPruned ? std::nullopt : std::optional<double>(outcome.steps);
    sampler_->observe(trial, Observation::of_outcome(goal_, outcome.value, pruned_after));
    trials_.at(trial).outcome = outcome;
  }

  std::string history() const {
    Value::List rows;
    for (const auto& [config, outcome] : trials_) {
      rows.emplace_back(outcome ? Value::List{config, outcome->steps, signed_form(outcome->value)}
                                : Value::List(1, config));
    }
    return to_json(rows);
  }

  // Returns the trials that have ended, as the "evaluated" points of a searcher's settings.
  nb::object evaluated() const {
    Value::List points;
    for (const auto& [config, outcome] : trials_) {
      if (!outcome) continue;
      points.emplace_back(Value::Map{
          {"config", config},
          {"value", outcome->value},
          {"pruned_after", outcome->steps == kNotPruned ? Value() : Value(outcome->steps)}});
    }
    return to_python(points);
  }

  void replay(const std::string& history) {
    const Value rows = parse_json(history);
    for (const Value& row : rows.list()) {
      const Value::List& fields = row.list();
      const std::size_t trial = add(fields.at(0));
      if (fields.size() == 1) continue;
      end(trial, {static_cast<int>(fields[1].integer()), signed_form(fields.at(2))});
    }
  }

 private:
  struct Trial {
    Value config;
    std::optional<Outcome> outcome;
  };

  // A saved history has a lone objective's values signed. Signing one again restores it.
  Value signed_form(const Value& value) const {
    if (!goal_.is_plain() || value.is_null()) return value;
    return Score(value.as_number(), goal_.objectives.at(0).mode).signed_value();
  }

  Goal goal_;
  std::unique_ptr<Sampler> sampler_;
  std::vector<Trial> trials_;
};

}  // namespace

void bind_samplers(nb::module_& module) {
  nb::class_<StandaloneSampler>(module, "Sampler")
      .def(nb::init<nb::handle, nb::handle, std::uint64_t>())
      .def("propose", &StandaloneSampler::propose)
      .def("add",
           [](StandaloneSampler& self, nb::handle config) { return self.add(to_value(config)); })
      .def("begin", &StandaloneSampler::begin)
      .def(
          "end",
          [](StandaloneSampler& self, std::size_t trial, nb::handle value,
             std::optional<int> pruned_after_steps) {
            self.end(trial,
                     {pruned_after_steps.value_or(StandaloneSampler::kNotPruned), to_value(value)});
          },
          nb::arg("trial"), nb::arg("value").none(), nb::arg("pruned_after_steps").none())
      .def("history", &StandaloneSampler::history)
      .def("evaluated", &StandaloneSampler::evaluated)
      .def("replay", &StandaloneSampler::replay);
}

}  // namespace waypost::python
