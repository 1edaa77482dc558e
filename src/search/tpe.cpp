#include "search/tpe.h"

#include <algorithm>
#include <utility>

#include "search/parzen.h"
#include "search/sobol.h"
#include "search/tried_points.h"
#include "search/warm_start.h"

namespace waypost {
namespace {

// A candidate that repeats a trial is redrawn up to kRedraws times, each time with kernels that are
// kWidening times as wide.
constexpr int kRedraws = 3;
constexpr double kWidening = 1.5;
constexpr std::size_t kTpeStartupTrials = 10;
// A scheduler cuts trials short by their early results. A model that trusts those cuts proposes
// fast starters, which raise the bar at the first rung until no slow starter passes. So a trial
// that was cut short counts as only a part of one towards the startup trials, and if all were cut
// short, this share of the proposals stay Sobol points.
constexpr double kWorthOfCutTrial = 0.1;
constexpr double kExploredShare = 0.5;
// Constraints can cut a space into islands, and the model would stay on the first that it found.
constexpr double kExploredShareWithConstraints = 0.25;

class TpeSampler final : public Sampler {
 public:
  TpeSampler(const SearcherSettings& settings, const Value& space, const Random& random)
      : cube_(space),
        random_(random),
        startup_trials_(settings.startup_trials.value_or(kTpeStartupTrials)),
        has_constraints_(!settings.goal.constraints.empty()),
        earlier_searches_(settings.warm_start),
        sequence_(cube_.axes().size(), random.fork("sobol")),
        trials_(cube_.axes().size(), settings, random.fork("stand-ins")) {
    cube_.require_no_grid("TPESearch");
  }

  SamplerTraits traits() const override { return {.learns = true}; }
  void add(const Value& config) override {
    const Cube::Point point = cube_.locate(config);
    trials_.add(point);
    tried_.add(point);
  }
  void observe(std::size_t trial, const Observation& observation) override {
    trials_.observe(trial, observation);
  }

  Value propose(std::size_t number) override {
    const Random trial = random_.fork(number);
    Random random = trial.fork("tpe");
    if (!earlier_searches_.empty()) {
      starting_points_ = WarmStart(cube_, std::exchange(earlier_searches_, {})).starting_points();
    }
    const std::vector<Cube::Point> candidates = number < starting_points_.size()
                                                    ? std::vector(1, starting_points_[number])
                                                    : ranked_candidates(number, random);
    return tried_.first_new_config(candidates, trial, random);
  }

 private:
  bool trusts_model(Random& random) const {
    const auto ended = static_cast<double>(trials_.ended());
    const auto cut = static_cast<double>(trials_.cut_short());
    if (ended - (1 - kWorthOfCutTrial) * cut < static_cast<double>(startup_trials_)) return false;
    if (has_constraints_ && random.unit() < kExploredShareWithConstraints) return false;
    return cut == 0 || random.unit() >= kExploredShare * cut / ended;
  }

  // Returns the candidates, best first. During the startup trials, and until some trials have done
  // better than others, the only candidate is a Sobol point.
  std::vector<Cube::Point> ranked_candidates(std::size_t number, Random& random) const {
    std::vector<std::size_t> good;
    if (trusts_model(random)) good = trials_.best(Parzen::good_count(trials_.ended()), random);
    if (good.empty()) {
      Cube::Point point = sequence_.point(number);
      cube_.canonicalize(point);
      return {point};
    }
    const Parzen model(cube_.axes(), trials_, std::move(good));
    std::vector<Cube::Point> candidates(Parzen::kCandidates);
    for (Cube::Point& point : candidates) {
      double width_factor = 1;
      for (int left = kRedraws; left >= 0; --left) {
        model.draw(point, width_factor, random);
        cube_.canonicalize(point);
        if (!tried_.contains(point)) break;
        width_factor *= kWidening;
      }
    }
    return model.ranked(std::move(candidates));
  }

  Cube cube_;
  Random random_;
  std::size_t startup_trials_;
  bool has_constraints_;
  // These become the starting points at the first proposal, since checking the settings builds a
  // sampler too.
  std::vector<EarlierSearch> earlier_searches_;
  std::vector<Cube::Point> starting_points_;
  SobolSequence sequence_;
  RankedTrials trials_;
  TriedPoints tried_{cube_};
};

}  // namespace

std::unique_ptr<Sampler> make_tpe_sampler(const SearcherSettings& settings, const Value& space,
                                          const Random& random) {
  return std::make_unique<TpeSampler>(settings, space, random);
}

}  // namespace waypost
