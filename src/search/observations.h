#pragma once

#include <set>
#include <unordered_set>

#include "search/cube.h"
#include "search/sampler.h"

namespace waypost {

// The trials that a sampler knows of: where each lies in the cube, and how they rank.
class Observations {
 public:
  Observations(std::size_t axes, const Random& random) : axes_(axes), random_(random) {}

  void add(const Cube::Point& point);
  void set_outcome(std::size_t trial, const std::optional<Outcome>& outcome);

  std::size_t size() const { return outcomes_.size(); }
  std::size_t ended() const { return ranking_.size(); }
  // Up to `limit` trials, best first, that did better than the worst one. The later wins a tie.
  std::vector<std::size_t> best(std::size_t limit) const;

  // A row for each trial from this one on. Where its config has no value, it has a random place,
  // so that it speaks for no value more than for another.
  const float* places_from(std::size_t trial) const { return places_.data() + trial * axes_; }
  bool has_value(std::size_t trial, std::size_t axis) const { return known_[trial * axes_ + axis]; }
  bool contains(const Cube::Point& point) const;

 private:
  struct Rank {
    Rank(const Outcome& outcome, std::size_t number);
    bool ties(const Rank& other) const { return stage == other.stage && score == other.score; }
    auto operator<=>(const Rank&) const = default;

    int stage;
    Score score;
    std::size_t trial;
  };

  std::size_t axes_;
  Random random_;
  std::vector<float> places_;
  std::vector<bool> known_;
  std::vector<std::optional<Outcome>> outcomes_;
  std::set<Rank> ranking_;  // Worst first.
  std::unordered_set<std::uint64_t> fingerprints_;
};

}  // namespace waypost
