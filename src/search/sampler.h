#pragma once

#include <limits>
#include <memory>

#include "base/random.h"
#include "numeric/objective.h"

namespace waypost {

// How a trial that is not running came out. A later stage beats any score of an earlier one, so a
// trial that was cut short ranks below those that got further.
struct Outcome {
  static constexpr int kComplete = std::numeric_limits<int>::max();

  int stage = kComplete;
  Score score;  // Empty for a failure, which ranks below every stage.

  bool operator==(const Outcome&) const = default;
};

// Chooses configs from a space. It has no stored form: a proposal depends only on its arguments and
// on what is known of each trial, not on the order in which that was told or on earlier proposals.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // The config of the `number`th draw, with each "$computed" left for the caller.
  virtual Value propose(std::size_t number) = 0;

  // Whether the next two have any effect.
  virtual bool learns() const { return false; }
  // A trial has begun, with a config that may have come from anywhere. They count up from 0.
  virtual void add(const Value& /*config*/) {}
  // Empty while the trial runs. It may change any number of times.
  virtual void set_outcome(std::size_t /*trial*/, const std::optional<Outcome>& /*outcome*/) {}
};

// `description` has a "kind" and that kind's options (docs/formats.md). Null is random search.
std::unique_ptr<Sampler> make_sampler(const Value& description, const Value& space,
                                      const Random& random);

}  // namespace waypost
