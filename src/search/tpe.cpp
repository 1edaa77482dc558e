#include "search/tpe.h"

#include <algorithm>

#include "base/fail.h"
#include "search/parzen.h"
#include "search/sobol.h"

namespace waypost {
namespace {

// A candidate that repeats a trial is redrawn up to kRedraws times, each time with kernels that are
// kWidening times as wide.
constexpr int kRedraws = 3;
constexpr double kWidening = 1.5;
// If every candidate repeats a trial, up to this many further configs are tried in order.
constexpr std::size_t kMaxEnumerated = 4096;

class TpeSampler final : public Sampler {
 public:
  TpeSampler(const SearcherSettings& settings, const Value& space, const Random& random)
      : cube_(space),
        random_(random),
        startup_trials_(settings.startup_trials),
        sequence_(cube_.axes().size(), random.fork("sobol")),
        trials_(cube_.axes().size(), settings.fidelity_grouping, random.fork("stand-ins")) {
    if (const auto& path = cube_.first_grid()) {
      refuse("TPESearch picks every value itself, so '{}' cannot be a grid_search. Use choice.",
             *path);
    }
  }

  SamplerTraits traits() const override { return {.learns = true}; }
  void add(const Value& config) override { trials_.add(cube_.locate(config)); }
  void observe(std::size_t trial, const Observation& observation) override {
    trials_.observe(trial, observation);
  }

  Value propose(std::size_t number) override {
    const Random trial = random_.fork(number);
    Random random = trial.fork("tpe");
    const std::vector<Cube::Point> candidates = ranked_candidates(number, random);
    for (const Cube::Point& point : candidates) {
      if (std::optional<Value> config = untried_config(point, trial)) return std::move(*config);
    }
    Cube::Point point = candidates.front();
    for (std::size_t left = std::min(2 * trials_.size(), kMaxEnumerated); left > 0; --left) {
      cube_.advance(point, random);
      if (point == candidates.front()) break;
      if (std::optional<Value> config = untried_config(point, trial)) return std::move(*config);
    }
    return cube_.config(candidates.front(), 0, trial);
  }

 private:
  // Returns the candidates, best first. During the startup trials, and until some trials have done
  // better than others, the only candidate is a Sobol point.
  std::vector<Cube::Point> ranked_candidates(std::size_t number, Random& random) const {
    std::vector<std::size_t> good;
    if (trials_.ended() >= startup_trials_) {
      good = trials_.best(Parzen::good_count(trials_.ended()));
    }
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
        if (!trials_.contains(point)) break;
        width_factor *= kWidening;
      }
    }
    return model.ranked(std::move(candidates));
  }

  std::optional<Value> untried_config(const Cube::Point& point, const Random& trial) const {
    if (trials_.contains(point)) return std::nullopt;
    Value config = cube_.config(point, 0, trial);
    // Two points can give one config: options may overlap, and a normal may be rounded.
    if (trials_.contains(cube_.locate(config))) return std::nullopt;
    return config;
  }

  Cube cube_;
  Random random_;
  std::size_t startup_trials_;
  SobolSequence sequence_;
  RankedTrials trials_;
};

}  // namespace

std::unique_ptr<Sampler> make_tpe_sampler(const SearcherSettings& settings, const Value& space,
                                          const Random& random) {
  return std::make_unique<TpeSampler>(settings, space, random);
}

}  // namespace waypost
