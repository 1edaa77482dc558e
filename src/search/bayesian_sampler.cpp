#include "search/bayesian_sampler.h"

#include <algorithm>

#include "search/budget_plan.h"
#include "search/search_model.h"
#include "search/sobol.h"
#include "search/tpe.h"

namespace waypost {
namespace {

// This file's constants were chosen on the tuning halves of the benchmarks' tasks.

// How many trials get Sobol points.
constexpr std::size_t kStartupTrials = 6;
constexpr std::size_t kStartupTrialsWithCurves = 10;
constexpr std::size_t kStartupTrialsWhenWarm = 4;

// A model can grow sure that a parameter belongs at the end of its range, and never test that. So a
// share of the trials change one parameter of the best config at random.
constexpr double kNeighbourShare = 0.25;
constexpr std::size_t kTrialsBeforeNeighbours = 15;

// A model can also grow sure that it knows the whole front, and fill ever smaller gaps in it. So
// once it expects less than this gain, a share of the trials look elsewhere.
constexpr double kSmallGain = 0.003;
constexpr double kExploringShare = 0.5;

// TPE does better on a rugged function once it has some trials, so it then takes every other turn.
constexpr std::size_t kTrialsBeforeTpe = 30;

// A trial that is in this top share at its rung goes on, whatever the model says. The model is too
// sure of itself where most configs never learn and the few that do start slowly.
constexpr double kProtectedShare = 0.2;
// A trial with this chance to become the best goes on. The second applies if few new trials could
// take its place.
constexpr double kGoodChance = 0.8;
constexpr double kFairChance = 0.05;
// Otherwise it stops if it promises less than this share of what the best new config does.
constexpr double kLeastPromise = 0.5;
// Its promise is divided by this power of the share of its training that is left.
constexpr double kRemainderPower = 0.25;

class BayesianSampler final : public Sampler {
 public:
  BayesianSampler(Scoring scoring, SearcherSettings settings, const Value& space,
                  const Random& random)
      : cube_(space),
        settings_(std::move(settings)),
        random_(random),
        sequence_(cube_.axes().size(), random.fork("sobol")),
        trials_(settings_.goal, scoring, Rungs(settings_.max_t)) {
    const bool is_auto = scoring == Scoring::kBest;
    cube_.require_no_grid(is_auto ? "AutoSearch" : "GPSearch");
    if (is_auto) tpe_ = make_tpe_sampler({.goal = settings_.goal}, space, random);
  }

  SamplerTraits traits() const override { return {.learns = true, .is_slow = true}; }

  void add(const Value& config) override {
    const Cube::Point point = cube_.locate(config);
    trials_.add(point);
    tried_.add(point);
    if (tpe_) tpe_->add(config);
  }

  void observe(std::size_t trial, const Observation& observation) override {
    trials_.observe(trial, observation);
    if (tpe_) tpe_->observe(trial, observation);
  }

  Value propose(std::size_t number) override {
    const Random trial = random_.fork(number);
    Random random = trial.fork("gp");
    const std::vector<double> rungs = modelled_rungs(lengths());
    // TPE knows nothing of costs or curves.
    const bool may_use_tpe = tpe_ && rungs.empty() && !settings_.cost;
    if (may_use_tpe && trials_.is_plain() && curves_.size() >= kTrialsBeforeTpe &&
        number % 2 == 1) {
      return tpe_->propose(number);
    }
    std::vector<Cube::Point> points;
    if (warm_start() != nullptr && number < warm_start()->starting_points().size()) {
      points.push_back(warm_start()->starting_points()[number]);
    } else if (!has_started_up(!rungs.empty())) {
      points.push_back(startup_point(number));
    } else if (trials_.is_plain() && curves_.size() >= kTrialsBeforeNeighbours &&
               random.unit() < kNeighbourShare) {
      const auto best = std::ranges::max_element(curves_, {}, &LearningCurve::rank_key);
      points = neighbours_of(best->point, cube_, random);
    } else {
      std::vector<Candidate> candidates = promising_candidates(rungs, random);
      if (should_explore(candidates, random)) {
        // The ways are a Sobol point, a step from the front, and TPE.
        const std::uint64_t way = random.below(may_use_tpe ? 3 : 2);
        if (way == 2) return tpe_->propose(number);
        const std::vector<std::size_t> front = trials_.front();
        candidates.clear();
        if (way == 1 && !front.empty())
          points = neighbours_of(curves_[front[random.below(front.size())]].point, cube_, random);
      }
      for (Candidate& each : candidates) points.push_back(std::move(each.point));
    }
    if (points.empty()) points.push_back(startup_point(number));
    return tried_.first_new_config(points, trial, random);
  }

  bool can_finish_new_trial(const Budget& budget) const override {
    // The trial with the most left to train may turn out to be the leader.
    const LearningCurve* youngest = nullptr;
    for (const LearningCurve& curve : curves_) {
      if (curve.is_running() && (youngest == nullptr || curve.time < youngest->time)) {
        youngest = &curve;
      }
    }
    return BudgetPlan(budget, curves_, lengths(), youngest).can_finish_new_trial();
  }

  bool has_converged() const override {
    return trials_.is_plain() && has_stalled(curves_, lengths());
  }

  Judgement judge(std::size_t trial, const Budget& budget) override {
    const LearningCurve& curve = curves_.at(trial);
    const TrainingLengths lengths = this->lengths();
    const double rung = Rungs(settings_.max_t).reached(curve.time);
    if (!std::ranges::binary_search(lengths.rungs(), rung) || trials_.is_best(trial)) return {};
    const bool has_room = can_finish_new_trial(budget);
    if (has_room && trials_.top_share_at(rung, trial) <= kProtectedShare) return {};

    const SearchModel model = model_of(lengths.rungs());
    const SearchModel::Prospect own = model.prospect_of(trial);
    const BudgetPlan plan(budget, curves_, lengths, model.leader());
    if (!plan.can_finish(curve)) return {Judgement::Stop::kOverBudget, own.chance};
    const bool are_trials_scarce = plan.is_short_of_trials() || !plan.can_finish_new_trial();
    if (own.chance >= (are_trials_scarce ? kFairChance : kGoodChance)) return {};

    Random random = random_.fork("judge").fork(trial).fork(curve.results);
    const std::vector<Candidate> others =
        model.best_candidates(tried_, SearchModel::kQuick, random);
    const double share_left = lengths.left_after(curve.time) / lengths.left_after(0);
    const double worth = own.worth - kRemainderPower * std::log(share_left);
    if (others.empty() || worth >= others.front().worth + std::log(kLeastPromise)) return {};
    return {Judgement::Stop::kUnpromising, own.chance};
  }

 private:
  TrainingLengths lengths() const { return {curves_, settings_.max_t}; }

  bool should_explore(const std::vector<Candidate>& best, Random& random) const {
    return !trials_.is_plain() && curves_.size() >= kTrialsBeforeNeighbours && !best.empty() &&
           best.front().worth < std::log(kSmallGain) && random.unit() < kExploringShare;
  }

  std::vector<Candidate> promising_candidates(const std::vector<double>& rungs, Random& random) {
    SearchModel model = model_of(rungs);
    model.assume_running_trials();
    return model.best_candidates(tried_, SearchModel::kThorough, random);
  }

  SearchModel model_of(const std::vector<double>& rungs) {
    return {cube_, trials_, rungs, warm_start(), fits_};
  }

  // It is built at its first use, since checking the settings builds a sampler too.
  const WarmStart* warm_start() {
    if (!warm_start_ && !settings_.warm_start.empty()) {
      warm_start_.emplace(cube_, settings_.warm_start);
    }
    return warm_start_ ? &*warm_start_ : nullptr;
  }

  // Early results matter only if some trials have no other.
  std::vector<double> modelled_rungs(const TrainingLengths& lengths) const {
    const bool has_partial_curves =
        settings_.stops_trials || std::ranges::any_of(curves_, [](const LearningCurve& curve) {
          return !curve.is_running() && !curve.is_final();
        });
    return has_partial_curves ? lengths.rungs() : std::vector<double>();
  }

  // A model needs some results, and ones that differ.
  bool has_started_up(bool has_curves) const {
    std::size_t usual = has_curves ? kStartupTrialsWithCurves : kStartupTrials;
    if (!settings_.warm_start.empty()) usual = kStartupTrialsWhenWarm;
    std::size_t known = 0;
    std::optional<Standing> previous;
    bool differ = false;
    for (std::size_t trial = 0; trial < curves_.size(); ++trial) {
      const LearningCurve& curve = curves_[trial];
      if (!curve.is_final() && (!has_curves || curve.steps.empty())) continue;
      differ = differ || (previous && trials_.standing(trial) != *previous);
      previous = trials_.standing(trial);
      if (++known >= settings_.startup_trials.value_or(usual) && differ) return true;
    }
    return false;
  }

  // People centre their ranges on what they expect to work, so the middle is worth one trial. It is
  // not the first, which is always trained in full.
  Cube::Point startup_point(std::size_t number) const {
    Cube::Point point = sequence_.point(number);
    for (std::size_t i = 0; number == 1 && i < point.size(); ++i) {
      if (cube_.axes()[i].ordered) point[i] = 0.5;
    }
    cube_.canonicalize(point);
    return point;
  }

  Cube cube_;
  SearcherSettings settings_;
  Random random_;
  SobolSequence sequence_;
  TrialCurves trials_;
  const std::vector<LearningCurve>& curves_ = trials_.curves();
  TriedPoints tried_{cube_};
  std::optional<WarmStart> warm_start_;
  std::unique_ptr<Sampler> tpe_;
  SearchModel::Fits fits_;
};

}  // namespace

std::unique_ptr<Sampler> make_gp_sampler(const SearcherSettings& settings, const Value& space,
                                         const Random& random) {
  return std::make_unique<BayesianSampler>(Scoring::kLast, settings, space, random);
}

std::unique_ptr<Sampler> make_auto_sampler(const SearcherSettings& settings, const Value& space,
                                           const Random& random) {
  return std::make_unique<BayesianSampler>(Scoring::kBest, settings, space, random);
}

}  // namespace waypost
