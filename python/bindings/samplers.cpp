#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/json.h"
#include "numeric/objective.h"
#include "search/sampler.h"
#include "values.h"

namespace waypost::python {
namespace {

SearcherSettings standalone_settings(nb::handle description) {
  SearcherSettings settings = SearcherSettings::parse(to_value(description));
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
    Score score;  // Empty for a failure.
  };

  StandaloneSampler(nb::handle description, nb::handle space, std::uint64_t seed)
      : sampler_(make_sampler(standalone_settings(description), to_value(space), Random(seed))) {}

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
    sampler_->observe(trial, Observation::of_outcome(outcome.score.signed_value(), pruned_after));
    trials_.at(trial).outcome = outcome;
  }

  std::string history() const {
    Value::List rows;
    for (const auto& [config, outcome] : trials_) {
      rows.emplace_back(outcome ? Value::List{config, outcome->steps, outcome->score.signed_value()}
                                : Value::List(1, config));
    }
    return to_json(rows);
  }

  // Returns the trials that have ended, as the "evaluated" points of a searcher's settings.
  nb::object evaluated(const std::string& mode) const {
    Value::List points;
    for (const auto& [config, outcome] : trials_) {
      if (!outcome) continue;
      // Signing a value again gives the one that was reported.
      const Score reported(outcome->score.signed_value(), parse_mode(mode));
      points.emplace_back(Value::Map{
          {"config", config},
          {"value", reported.signed_value()},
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
      end(trial, {static_cast<int>(fields[1].integer()), {fields.at(2).as_number(), Mode::kMax}});
    }
  }

 private:
  struct Trial {
    Value config;
    std::optional<Outcome> outcome;
  };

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
          [](StandaloneSampler& self, std::size_t trial, std::optional<double> value,
             const std::string& mode, std::optional<int> pruned_after_steps) {
            self.end(trial, {pruned_after_steps.value_or(StandaloneSampler::kNotPruned),
                             {value, parse_mode(mode)}});
          },
          nb::arg("trial"), nb::arg("value").none(), nb::arg("mode"),
          nb::arg("pruned_after_steps").none())
      .def("history", &StandaloneSampler::history)
      .def("evaluated", &StandaloneSampler::evaluated)
      .def("replay", &StandaloneSampler::replay);
}

}  // namespace waypost::python
