#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/random.h"
#include "base/value.h"

namespace waypost {

// One result of a trial, as a sampler sees it.
struct Measurement {
  // A value for each objective, negated where the objective is minimised, so that larger is always
  // better. It is empty where the result lacks the metric, and NaN where the trial reported NaN.
  std::vector<std::optional<double>> values;
  double fidelity = 0;  // How far the trial had trained: the scheduler's time_attr, or iterations.
  double cost = 0;      // The seconds of training so far.
};

// All that a sampler may know of one trial. The curve is read on demand, so a sampler that needs
// only the last result does not pay for the others.
struct Observation {
  enum class Status : std::uint8_t {
    kRunning,    // It is training or waits for a slot.
    kCutShort,   // A scheduler or the user stopped or paused it before its end.
    kCompleted,  // It trained as far as it was meant to.
    kFailed,
  };

  // An observation that owns its curve.
  static Observation of(Status status, std::vector<Measurement> curve);
  // A trial of which only the end is known. `value` is signed, and empty for a failure.
  static Observation of_outcome(std::optional<double> value, std::optional<double> pruned_after);

  Status status = Status::kRunning;
  std::size_t results = 0;
  // Takes an index below `results`, the oldest first. Valid only during Sampler::observe.
  std::function<Measurement(std::size_t)> result;
};

// What the controller needs to know of a kind of sampler.
struct SamplerTraits {
  bool learns = false;  // Its proposals depend on results, so it needs `add` and `observe`.
  // Its proposals are only passed to a searcher that the user wrote in Python, which decides.
  bool defers_to_user = false;
};

// Chooses configs from a space. It has no stored form: a proposal depends only on its number and on
// what is known of each trial, not on the order of the calls that told it or on earlier proposals.
// The TrialSource owns it. It is not thread-safe.
class Sampler {
 public:
  virtual ~Sampler() = default;

  virtual SamplerTraits traits() const { return {}; }
  // Returns the config of the `number`th draw, with each "$computed" left for the caller.
  virtual Value propose(std::size_t number) = 0;
  // Adds a running trial, whose config may have come from anywhere. Trials count up from 0.
  virtual void add(const Value& /*config*/) {}
  // Replaces what the sampler knows of a trial. It may be called any number of times.
  virtual void observe(std::size_t /*trial*/, const Observation& /*observation*/) {}
};

// Which trials that were cut short have their values compared with each other.
enum class FidelityGrouping : std::uint8_t { kByPowerOfTwo, kExact };

// A trial that ran outside the experiment, and that the sampler learns from.
struct EvaluatedPoint {
  Value config;
  std::optional<double> value;         // As it was reported, or empty for a failure.
  std::optional<double> pruned_after;  // The steps that it ran, if it was cut short.
};

// A searcher's kind and options (docs/formats.md).
struct SearcherSettings {
  // Null gives random search. Throws kInvalid for a bad option.
  static SearcherSettings parse(const Value& description);

  std::string kind = "random";        // Only make_sampler looks at it.
  std::optional<std::uint64_t> seed;  // Empty if the experiment's seed is used.
  Value points;                       // The points_to_evaluate, or null.
  std::vector<EvaluatedPoint> evaluated;
  bool constant_grid_search = false;
  std::size_t startup_trials = 10;
  FidelityGrouping fidelity_grouping = FidelityGrouping::kByPowerOfTwo;
};

// Throws kUnsupported for an unknown kind.
std::unique_ptr<Sampler> make_sampler(const SearcherSettings& settings, const Value& space,
                                      const Random& random);

}  // namespace waypost
