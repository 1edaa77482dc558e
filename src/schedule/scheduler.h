#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/objective.h"
#include "base/random.h"

namespace waypost {

enum class Decision : std::uint8_t { kContinue, kStop };

// One result of one trial, as a policy sees it.
class Observation {
 public:
  virtual ~Observation() = default;
  virtual std::size_t trial() const = 0;
  virtual std::size_t generation() const = 0;
  // A reported metric, or a counter such as training_iteration.
  virtual std::optional<double> number(std::string_view key) const = 0;
};

// A policy. It has no stored form: a resume rebuilds it by calling observe again with the
// journal's results, so its state may depend on nothing else.
class Scheduler {
 public:
  virtual ~Scheduler() = default;
  virtual Decision judge(const Observation& result) const = 0;
  // Called once for each iteration, after judge, and also when another rule stopped the trial.
  virtual void observe(const Observation& result) = 0;
};

// `description` is {"kind": "fifo"} or {"kind": "asha", ...}. Its own metric and mode come first,
// then `metric` and `mode`, which may be null.
std::unique_ptr<Scheduler> make_scheduler(const Value& description, const Value& metric,
                                          const Value& mode, const Random& random);

}  // namespace waypost
