#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "base/random.h"
#include "base/warning.h"
#include "numeric/goal.h"
#include "schedule/divergence.h"

namespace waypost {

enum class Decision : std::uint8_t { kContinue, kStop, kPause };

// Identifies one result of a trial. As the donor of a clone, it stands for the state at the first
// save point at or after that result.
struct ResultRef {
  std::size_t trial = 0;
  std::size_t generation = 0;
  std::size_t iteration = 0;
};

// One result of one trial, as a scheduler sees it. It is valid only during the call that passes it.
class ReportedResult {
 public:
  virtual ~ReportedResult() = default;
  virtual ResultRef ref() const = 0;
  virtual const Value& config() const = 0;
  // Returns a reported metric, or a counter such as training_iteration.
  virtual std::optional<double> number(std::string_view key) const = 0;
  // Returns a metric's value here, or else the latest before. It may read the whole history.
  virtual std::optional<double> latest_number(std::string_view key) const { return number(key); }
  // Returns whether the trial can save at this result. If it cannot, kPause acts as kContinue.
  virtual bool can_pause() const = 0;

  std::size_t trial() const { return ref().trial; }
  // A constraint's metric need not be in every report.
  Standing standing(const Goal& goal, Goal::Unreported unreported) const {
    return goal.standing([this](const std::string& key) { return number(key); },
                         [this](const std::string& key) { return latest_number(key); }, unreported);
  }
  // Returns whether all the objectives are here, finite or not.
  bool has_objectives(const Goal& goal) const {
    return std::ranges::all_of(
        goal.objectives, [this](const Objective& each) { return number(each.metric).has_value(); });
  }
  bool has_finite_objectives(const Goal& goal) const {
    return std::ranges::all_of(goal.objectives, [this](const Objective& each) {
      return std::isfinite(number(each.metric).value_or(NAN));
    });
  }
};

// What a scheduler wants done with a free slot.
struct SchedulerAction {
  enum class Kind : std::uint8_t {
    kResume,   // A paused trial continues, as a clone of `donor` if there is one.
    kStop,     // A paused trial ends.
    kAdvance,  // All trials of a group have paused, and advance() is to rank them.
  };
  Kind kind = Kind::kResume;
  std::size_t subject = 0;  // A trial, or for kAdvance a group such as a HyperBand bracket.
  std::optional<ResultRef> donor;
};

// What a scheduler may know of the search beyond the results.
struct SchedulerContext {
  bool more_trials = false;  // Some trials are yet to be created.
  // Returns false for a trial that the user has paused.
  std::function<bool(std::size_t trial)> may_resume = [](std::size_t /*trial*/) { return true; };
};

// What the controller and the samplers need to know of a kind of scheduler.
struct SchedulerTraits {
  // Whether the scheduler replaces trials with clones of others. If so, trials must save and no
  // searcher can learn.
  bool clones = false;
  std::optional<std::string> time_attr;  // The metric that measures a trial's progress.
  std::optional<double> max_t;           // The progress at which a trial is fully trained.
  std::optional<double> first_ranking;   // The progress at which a population is first ranked.
  bool knows_constraints = false;
};

// Whether a paused trial goes on from its own state, or from a donor's.
enum class ResumeKind : std::uint8_t { kAsItWas, kAsClone };

// A policy that decides which trials continue. It has no stored form: a resume rebuilds it by
// repeating the non-const calls from the journal, so its state may depend on nothing else. It never
// learns when writes finish. The Ledger owns it. It is not thread-safe, and neither is any
// subclass.
class Scheduler {
 public:
  explicit Scheduler(SchedulerTraits traits) : traits_(std::move(traits)) {}
  virtual ~Scheduler() = default;

  const SchedulerTraits& traits() const { return traits_; }
  bool is_paused(std::size_t trial) const { return paused_.contains(trial); }

  virtual Decision decide(const ReportedResult& result, const SchedulerContext& context) const = 0;
  // Returns what to do with a free slot, or nothing if the slot is for a new trial or is to stay
  // free.
  virtual std::optional<SchedulerAction> next(const SchedulerContext& /*context*/) const {
    return std::nullopt;
  }
  // Returns the trial's results that a clone may yet be made from. Their states must be saved and
  // kept.
  virtual std::vector<ResultRef> needs(std::size_t /*trial*/) const { return {}; }
  // Returns the config with which `trial` continues from a donor that had `config`. Appends to
  // `redraw` the paths whose values the user's own functions must draw.
  virtual Value explore(std::size_t /*trial*/, const Value& config, Random& /*random*/,
                        Value::List& /*redraw*/) const {
    return config;
  }
  // Returns a warning for each value of an explored config that is outside its declared range.
  virtual std::vector<Warning> out_of_range(const Value& /*config*/) const { return {}; }
  // Returns the paused trials that may be stopped to free their checkpoints, weakest first.
  virtual std::vector<std::size_t> expendable(const SchedulerContext& /*context*/) const {
    return {};
  }

  // Call for a new trial, and for a failed one that is retried.
  void add(std::size_t trial);
  // Call once for each iteration, with what this scheduler or another rule decided.
  void observe(const ReportedResult& result, Decision decision);
  // Call when a paused trial continues, whether the scheduler or the user asked for it.
  void resume(std::size_t trial, ResumeKind kind);
  void remove(std::size_t trial);
  // Carries out a kAdvance action.
  virtual void advance(std::size_t /*group*/) {}

 protected:
  // The on_ functions are called only for a trial that was added and has not been removed.
  virtual void on_added(std::size_t /*trial*/) {}
  virtual void on_result(const ReportedResult& /*result*/) {}
  virtual void on_resumed(std::size_t /*trial*/, ResumeKind /*kind*/) {}
  virtual void on_removed(std::size_t /*trial*/) {}

  // Returns the result's time_attr. The scheduler's traits must name one.
  std::optional<double> time_of(const ReportedResult& result) const {
    return result.number(*traits_.time_attr);
  }
  // Call this in the constructor, to make has_diverged work.
  void watch_for_divergence(Goal goal, Divergence divergence);
  bool has_diverged(const ReportedResult& result) const;
  bool is_live(std::size_t trial) const { return running_.contains(trial) || is_paused(trial); }
  bool any_running() const { return !running_.empty(); }
  // Maps each paused trial to a number that rises from one pause to the next.
  const std::map<std::size_t, std::size_t>& paused() const { return paused_; }

 private:
  SchedulerTraits traits_;
  std::set<std::size_t> running_;
  std::map<std::size_t, std::size_t> paused_;
  std::size_t pauses_ = 0;
  Goal watched_;
  std::optional<Divergence> divergence_;
};

struct SchedulerSettings {
  // A "kind" and that kind's options (docs/formats.md), which its constructor parses and checks.
  Value description;
  Value metric;  // The scheduler's own metric, else TuneConfig's, else null.
  Value mode;    // The scheduler's own mode, else TuneConfig's, else null.
  Value constraints;

  Goal goal() const { return Goal::parse(metric, mode, constraints); }
};

// Throws kInvalid for bad options, and kUnsupported for an unknown kind.
std::unique_ptr<Scheduler> make_scheduler(const SchedulerSettings& settings, const Random& random);

}  // namespace waypost
