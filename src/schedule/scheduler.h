#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "base/random.h"
#include "numeric/objective.h"

namespace waypost {

enum class Decision : std::uint8_t { kContinue, kStop, kPause };

// A trial's state as it was at the first save point from one of its results on.
struct ResultRef {
  std::size_t trial = 0;
  std::size_t generation = 0;
  std::size_t iteration = 0;
};

// One result of one trial, as a policy sees it.
class ReportedResult {
 public:
  virtual ~ReportedResult() = default;
  virtual ResultRef ref() const = 0;
  virtual const Value& config() const = 0;
  // A reported metric, or a counter such as training_iteration.
  virtual std::optional<double> number(std::string_view key) const = 0;
  // Whether the trial can save here. If not, a pause counts as a continue.
  virtual bool can_pause() const = 0;

  std::size_t trial() const { return ref().trial; }
};

// What a policy wants done with a free slot.
struct Step {
  enum class Kind : std::uint8_t {
    kResume,   // A paused trial goes on, from `donor` if there is one.
    kStop,     // A paused trial ends.
    kAdvance,  // All of a group have arrived, and the policy is to decide among them.
  };

  Kind kind = Kind::kResume;
  std::size_t subject = 0;  // A trial, or a group.
  std::optional<ResultRef> donor;
};

struct SchedulerContext {
  bool more_trials = false;  // Some are yet to be created.
  // False for a trial that the user holds back.
  std::function<bool(std::size_t trial)> may_resume = [](std::size_t /*trial*/) { return true; };
};

// A policy. It has no stored form: a resume rebuilds it by making the calls that change it again,
// from the journal, so its state may depend on nothing else. It never learns when writes finish.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  virtual Decision judge(const ReportedResult& result, const SchedulerContext& context) const = 0;
  // Empty if a new trial should start, or nothing.
  virtual std::optional<Step> next(const SchedulerContext& /*context*/) const {
    return std::nullopt;
  }
  // The moments of this trial that a clone may yet be made from. They must be saved and kept.
  virtual std::vector<ResultRef> needs(std::size_t /*trial*/) const { return {}; }
  // The config with which `trial` goes on from a donor's. `redraw` gets the paths whose values the
  // user's own functions are to draw.
  virtual Value explore(std::size_t /*trial*/, const Value& config, Random& /*random*/,
                        Value::List& /*redraw*/) const {
    return config;
  }

  // Also for one that failed and is tried again.
  void add(std::size_t trial);
  // Once for each iteration, with what was decided, by this policy or by another rule.
  void observe(const ReportedResult& result, Decision decision);
  // The trial goes on, at the policy's wish or the user's.
  void resume(std::size_t trial, bool cloned);
  void remove(std::size_t trial);
  virtual void advance(std::size_t /*group*/) {}

 protected:
  // Each is called only for a trial that was added and has not been removed.
  virtual void on_added(std::size_t /*trial*/) {}
  virtual void on_result(const ReportedResult& /*result*/) {}
  virtual void on_resumed(std::size_t /*trial*/, bool /*cloned*/) {}
  virtual void on_removed(std::size_t /*trial*/) {}

  bool is_live(std::size_t trial) const { return running_.contains(trial) || is_paused(trial); }
  bool is_paused(std::size_t trial) const { return paused_.contains(trial); }
  bool any_running() const { return !running_.empty(); }
  // Each with a number that rises from one pause to the next.
  const std::map<std::size_t, std::size_t>& paused() const { return paused_; }

 private:
  std::set<std::size_t> running_;
  std::map<std::size_t, std::size_t> paused_;
  std::size_t pauses_ = 0;
};

// `description` has a "kind" and that kind's options (docs/formats.md). Its own metric and mode
// come first, then `metric` and `mode`, which may be null.
std::unique_ptr<Scheduler> make_scheduler(const Value& description, const Value& metric,
                                          const Value& mode, const Random& random);

}  // namespace waypost
