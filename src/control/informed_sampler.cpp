#include "control/informed_sampler.h"

#include <algorithm>

#include "control/trial_observation.h"
#include "search/rungs.h"

namespace waypost {
namespace {

template <class Answer>
bool is_pending(const std::future<Answer>& answer) {
  return answer.valid() && answer.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

}  // namespace

InformedSampler::InformedSampler(const Ledger& ledger, const Random& random,
                                 RunInBackground background)
    : state_(ledger.state()),
      scheduler_(ledger.scheduler().traits()),
      sampler_(make_sampler(state_.settings().searcher, state_.space(), random)),
      traits_(sampler_->traits()),
      background_(traits_.is_slow ? std::move(background) : nullptr) {
  const Settings& settings = state_.settings();
  if (!learns() || settings.searcher.goal.objectives.empty()) return;
  for (const EvaluatedPoint& point : settings.searcher.evaluated) {
    sampler_->add(point.config);
    sampler_->observe(evaluated_++, Observation::of_outcome(settings.searcher.goal, point.value,
                                                            point.pruned_after));
  }
}

template <class Decide>
auto InformedSampler::start(Decide decide) {
  auto task = std::make_shared<std::packaged_task<decltype(decide(*sampler_))()>>(
      [sampler = sampler_, decide] { return decide(*sampler); });
  auto answer = task->get_future();
  background_([task] { (*task)(); });
  return answer;
}

bool InformedSampler::is_busy() const {
  return is_pending(proposal_) ||
         std::ranges::any_of(judgements_, [](const auto& each) { return is_pending(each.second); });
}

bool InformedSampler::prepare_proposal(std::size_t number) {
  if (!background_) return true;
  if (!proposal_.valid() && !is_busy()) {
    inform();
    proposal_ = start([number](Sampler& sampler) { return sampler.propose(number); });
  }
  return proposal_.valid() && !is_pending(proposal_);
}

Value InformedSampler::propose(std::size_t number) {
  if (proposal_.valid()) return proposal_.get();
  inform();
  return sampler_->propose(number);
}

bool InformedSampler::is_due(const Trial& trial, const TrialResult& result) const {
  if (!stops_trials() || !trial.needs_decision(result.iteration)) return false;
  const Settings& settings = state_.settings();
  const auto time_of = [&](const TrialResult& row) {
    return fidelity_of(ResultView(trial, row), settings, scheduler_);
  };
  const auto has_score = [&](const TrialResult& row) {
    return ResultView(trial, row).has_finite_objectives(settings.searcher.goal);
  };
  if (!has_score(result)) return false;
  const auto earlier = std::find_if(trial.history.rbegin(), trial.history.rend(), has_score);
  return Rungs(settings.searcher.max_t)
      .lies_between(earlier == trial.history.rend() ? 0 : time_of(*earlier), time_of(result));
}

bool InformedSampler::prepare_judgement(const Trial& trial, const TrialResult& result,
                                        const Budget& budget) {
  if (!background_ || !is_due(trial, result)) return true;
  if (!judgements_.contains(trial.index)) {
    if (is_busy()) return false;
    inform(trial, result);
    judgements_[trial.index] = start([number = evaluated_ + trial.index, budget](Sampler& sampler) {
      return sampler.judge(number, budget);
    });
  }
  return !is_pending(judgements_.at(trial.index));
}

Judgement InformedSampler::judge(const Trial& trial, const TrialResult& result,
                                 const Budget& budget) {
  if (!is_due(trial, result)) return {};
  if (auto prepared = judgements_.extract(trial.index)) return prepared.mapped().get();
  inform(trial, result);
  return sampler_->judge(evaluated_ + trial.index, budget);
}

void InformedSampler::forget_judgement(std::size_t trial) {
  if (auto prepared = judgements_.extract(trial)) prepared.mapped().wait();
}

const Sampler* InformedSampler::if_idle() {
  if (is_busy()) return nullptr;
  inform();
  return sampler_.get();
}

// This waits for a decision that is being made, since the sampler is not thread-safe.
void InformedSampler::inform() {
  if (!learns()) return;
  if (proposal_.valid()) proposal_.wait();
  for (const auto& [trial, judgement] : judgements_) judgement.wait();
  for (; known_trials_ < state_.trials().size(); ++known_trials_) {
    sampler_->add(state_.trial(known_trials_).config());
    unsettled_.push_back(known_trials_);
  }
  for (const std::size_t index : unsettled_) {
    sampler_->observe(evaluated_ + index,
                      observe_trial(state_.trial(index), state_.settings(), scheduler_));
  }
  std::erase_if(unsettled_, [this](std::size_t index) { return state_.trial(index).ended(); });
}

void InformedSampler::inform(const Trial& trial, const TrialResult& result) {
  inform();
  sampler_->observe(evaluated_ + trial.index,
                    observe_trial(trial, state_.settings(), scheduler_, &result));
}

}  // namespace waypost
