#pragma once

#include <future>

#include "control/ledger.h"

namespace waypost {

// Runs a job on another thread, and has the controller called again when the job is done.
using RunInBackground = std::function<void(std::function<void()> job)>;

// An experiment's sampler, which is told what has happened before each decision. A slow sampler
// decides in the background, one decision at a time, and the calls that begin with `prepare` poll
// for the outcome. The ledger must outlive it. It is not thread-safe.
class InformedSampler {
 public:
  // Without `background`, every decision is made in the call that takes it.
  InformedSampler(const Ledger& ledger, const Random& random, RunInBackground background);

  bool learns() const { return traits_.learns; }
  bool stops_trials() const { return state_.settings().searcher.stops_trials; }

  // Returns whether `propose` would return at once.
  bool prepare_proposal(std::size_t number);
  bool has_begun_proposal() const { return proposal_.valid(); }
  Value propose(std::size_t number);

  // Returns whether `judge` would return at once. `result` is the trial's next, and not recorded.
  bool prepare_judgement(const Trial& trial, const TrialResult& result, const Budget& budget);
  Judgement judge(const Trial& trial, const TrialResult& result, const Budget& budget);

  // Drops a judgement that was prepared and not needed.
  void forget_judgement(std::size_t trial);

  // Returns the sampler for a quick question, or null while it is deciding.
  const Sampler* if_idle();

 private:
  bool is_busy() const;
  bool is_due(const Trial& trial, const TrialResult& result) const;
  void inform();
  void inform(const Trial& trial, const TrialResult& result);
  template <class Decide>
  auto start(Decide decide);

  const ExperimentState& state_;
  const SchedulerTraits& scheduler_;
  std::shared_ptr<Sampler> sampler_;  // A job shares it, and so may outlive this.
  SamplerTraits traits_;
  RunInBackground background_;
  std::size_t evaluated_ = 0;  // The sampler numbers this many evaluated points before the trials.
  std::size_t known_trials_ = 0;        // How many trials have been added to the sampler.
  std::vector<std::size_t> unsettled_;  // The known trials that had not ended at the last update.
  // The decisions that are being made or wait to be taken.
  std::future<Value> proposal_;
  std::map<std::size_t, std::future<Judgement>> judgements_;  // By trial.
};

}  // namespace waypost
