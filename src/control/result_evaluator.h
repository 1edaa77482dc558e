#pragma once

#include "control/hooks.h"
#include "control/ledger.h"
#include "control/resource_pool.h"
#include "state/result_view.h"

namespace waypost {

// Returns the decision that the journal already holds for that iteration of the trial.
Decision recorded_decision(const Trial& trial, std::size_t iteration);

// Puts each result before the stop rule, the scheduler, the sampler and the user's own policies.
// The controller owns it, and everything that it refers to must outlive it. It is not thread-safe.
class ResultEvaluator {
 public:
  // Gives a running trial other resources. Throws if it could never have them.
  using Resize = std::function<void(const Trial&, const Value& amounts)>;

  // Returns the sampler's judgement on a result that is not recorded yet.
  using Judge = std::function<Judgement(const Trial&, const TrialResult&)>;

  struct Evaluation {
    Decision decision = Decision::kContinue;
    Value advice;  // What SearchHooks::decide answered, for the journal.
    Value reason;  // Why the trial stops.
  };

  ResultEvaluator(Ledger& ledger, const SearchHooks& hooks, const ResourcePool& pool,
                  std::function<SchedulerContext()> scheduler_context, Judge judge, Resize resize);

  // Returns the user's mistake that the result shows, such as a missing metric.
  std::optional<Error> find_misuse(const Trial& trial, const TrialResult& result) const;
  // An iteration that runs again gets the decision that it got before, and no policy sees it.
  Evaluation evaluate(const Trial& trial, const TrialResult& result);
  // Lets the user's policy change the trial's resources. Returns why they cannot be had.
  std::optional<Error> reallocate(const Trial& trial, const TrialResult& result);

 private:
  Evaluation ask_built_in(const Trial& trial, const TrialResult& result);

  Ledger& ledger_;
  const SearchHooks& hooks_;
  const ResourcePool& pool_;
  std::function<SchedulerContext()> scheduler_context_;
  Judge judge_;
  Resize resize_;
};

}  // namespace waypost
