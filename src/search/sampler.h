#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/random.h"
#include "numeric/goal.h"

namespace waypost {

// One result of a trial, as a sampler sees it.
struct Measurement {
  // The goal's outputs. One is empty where the result lacks the metric, and NaN where the trial
  // reported NaN.
  std::vector<std::optional<double>> values;
  double fidelity = 0;  // How far the trial had trained: the scheduler's time_attr, or iterations.
  double seconds = 0;   // The seconds of training so far.
  std::optional<double> cost;  // The metric that the searcher is to economise.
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
  // A trial of which only the end is known. `value` is as in an EvaluatedPoint.
  static Observation of_outcome(const Goal& goal, const Value& value,
                                std::optional<double> pruned_after);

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
  bool is_slow = false;  // A decision takes milliseconds, so it is made on another thread.
};

// What is left of each limit on a search.
struct Budget {
  double results = INFINITY;
  double seconds = INFINITY;
  double trials = INFINITY;
};

// A sampler's answer to whether a running trial should go on.
struct Judgement {
  enum class Stop : std::uint8_t {
    kNone,
    kOverBudget,   // The budget cannot finish both this trial and a more promising one.
    kUnpromising,  // A new trial promises more for the same training.
  };

  Stop stop = Stop::kNone;
  double chance = 0;  // That the trial would become the best so far.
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

  // The rest is asked only of a searcher whose settings have `stops_trials`.

  // Call this when the trial's last result has reached a new rung.
  virtual Judgement judge(std::size_t /*trial*/, const Budget& /*budget*/) { return {}; }
  virtual bool can_finish_new_trial(const Budget& /*budget*/) const { return true; }
  // Returns whether further trials are unlikely to gain much.
  virtual bool has_converged() const { return false; }
};

// Which trials that were cut short have their values compared with each other.
enum class FidelityGrouping : std::uint8_t { kByPowerOfTwo, kExact };

// A trial that ran outside the experiment, and that the sampler learns from.
struct EvaluatedPoint {
  Value config;
  // As it was reported, or null for a failure. Unless the goal is plain, it is a list with a value
  // for each of the goal's metrics.
  Value value;
  std::optional<double> pruned_after;  // The steps that it ran, if it was cut short.
};

// The trials of another search. Their values are signed, so that larger is better.
using EarlierSearch = std::vector<EvaluatedPoint>;

// A searcher's kind and options (docs/formats.md).
struct SearcherSettings {
  // Null gives random search. Throws kInvalid for a bad option.
  static SearcherSettings parse(const Value& description, const Value& warm_start = {});

  std::string kind = "random";        // Only make_sampler looks at it.
  std::optional<std::uint64_t> seed;  // Empty if the experiment's seed is used.
  Value points;                       // The points_to_evaluate, or null.
  // The searcher's own metric and mode, else TuneConfig's, else the scheduler's. Without any, a
  // sampler takes there to be one output.
  Goal goal;
  std::vector<EvaluatedPoint> evaluated;
  bool constant_grid_search = false;
  std::optional<std::size_t> startup_trials;  // Empty leaves it to the sampler.
  FidelityGrouping fidelity_grouping = FidelityGrouping::kByPowerOfTwo;
  std::vector<EarlierSearch> warm_start;
  std::optional<double> max_t;
  std::string time_attr = "training_iteration";  // The scheduler's comes first, if it has one.
  std::optional<std::string> cost;
  bool stops_trials = false;  // The sampler decides how far each trial trains.
};

// Throws kUnsupported for an unknown kind.
std::unique_ptr<Sampler> make_sampler(const SearcherSettings& settings, const Value& space,
                                      const Random& random);

}  // namespace waypost
