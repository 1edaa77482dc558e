#pragma once

#include <set>

#include "search/cube.h"
#include "search/sampler.h"

namespace waypost {

// The trials that TPE knows of: where each lies in the cube, and how they rank. A trial that
// trained further ranks above one that was cut short sooner, whatever their values, and failures
// rank last. The TPE sampler owns it. It is not thread-safe.
class RankedTrials {
 public:
  RankedTrials(std::size_t axes, const SearcherSettings& settings, const Random& random)
      : axes_(axes), goal_(settings.goal), grouping_(settings.fidelity_grouping), random_(random) {}

  void add(const Cube::Point& point);
  void observe(std::size_t trial, const Observation& observation);

  bool seeks_front() const { return goal_.has_several_objectives(); }
  std::size_t size() const { return ranks_.size(); }
  std::size_t ended() const { return ranking_.size(); }
  std::size_t cut_short() const { return cut_short_; }
  // Returns up to `limit` trials that did better than the worst, best first. The later trial wins a
  // tie. With several objectives, `random` picks the part of the front to rank them for.
  std::vector<std::size_t> best(std::size_t limit, Random& random) const;

  // Returns a row of coordinates for `trial` and for each later trial. Where a config lacks a
  // parameter, the coordinate is random, so that it favours no value.
  const float* coordinates_from(std::size_t trial) const {
    return coordinates_.data() + trial * axes_;
  }
  bool has_value(std::size_t trial, std::size_t axis) const {
    return has_value_[trial * axes_ + axis];
  }

 private:
  struct Rank {
    bool ties(const Rank& other) const {
      return stage == other.stage && feasibility == other.feasibility && score == other.score;
    }
    bool is_cut_short() const { return std::isfinite(stage); }
    auto operator<=>(const Rank&) const = default;

    double stage = 0;        // Trials of the same stage trained for about equally long.
    double feasibility = 0;  // The violation, negated.
    Score score;
    std::size_t trial = 0;
  };

  // Returns nothing for a trial that may still report its value.
  std::optional<Rank> rank_of(std::size_t trial, const Observation& observation) const;
  std::vector<double> last_outputs(const Observation& observation) const;
  std::vector<Rank> ranked_towards_front(std::size_t limit, Random& random) const;

  std::size_t axes_;
  Goal goal_;
  FidelityGrouping grouping_;
  Random random_;
  std::vector<float> coordinates_;
  std::vector<bool> has_value_;
  std::vector<std::optional<Rank>> ranks_;  // Indexed by trial.
  std::vector<Standing> standings_;         // Indexed by trial. Only ranked trials have scores.
  std::size_t cut_short_ = 0;
  std::set<Rank> ranking_;  // The worst comes first.
};

}  // namespace waypost
