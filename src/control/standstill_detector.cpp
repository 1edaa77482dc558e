#include "control/standstill_detector.h"

namespace waypost {
namespace {

// A search that the user's own command has brought to a standstill waits this long for the next.
constexpr double kNextCommandSeconds = 10;
// With nothing running, a policy of the user's own gets this long to come up with something.
constexpr double kPolicyTimeoutSeconds = 10;

}  // namespace

void StandstillDetector::on_command(Now now) {
  has_given_up_ = false;
  next_command_deadline_ = now.steady + kNextCommandSeconds;
}

void StandstillDetector::on_stop_command() {
  has_given_up_ = false;
  next_command_deadline_.reset();
}

void StandstillDetector::on_idle(Now now) {
  if (admission_.waits_for_sampler()) return;
  const std::size_t paused = ledger_.state().count(TrialStatus::kPaused);
  if (paused > 0 && next_command_deadline_ && now.steady < *next_command_deadline_) return;
  const bool by_searcher = admission_.waits_for_searcher();
  const bool by_scheduler = paused > 0 && admission_.waits_for_user_scheduler();
  if (by_searcher || by_scheduler) {
    if (!idle_since_) idle_since_ = now.steady;
    if (now.steady - *idle_since_ < kPolicyTimeoutSeconds) return;
  }
  if (std::exchange(has_given_up_, true)) return;

  const bool wants_more = admission_.has_uncreated_trials();
  if (const std::string problem = retention_.budget_problem(); wants_more && !problem.empty()) {
    ledger_.notify(text("No more trials can start: {}. Raise it, and resume the search.", problem));
  } else if (admission_.is_over_budget()) {
    ledger_.notify(
        "The search ends: the rest of its budget cannot finish another trial. Raise the budget "
        "and resume to go on.");
  } else if (by_scheduler) {
    ledger_.notify(
        text("The search ends with {} paused trial(s): with nothing running, the "
             "scheduler's choose_trial_to_run chose none for {:g} s.",
             paused, kPolicyTimeoutSeconds));
  } else if (by_searcher) {
    ledger_.notify(
        text("The search ends: with nothing running, the searcher suggested nothing for "
             "{:g} s. Have it return Searcher.FINISHED when it has no more.",
             kPolicyTimeoutSeconds));
  } else if (paused > 0 || wants_more) {
    ledger_.notify(
        text("The search was paused or stopped by hand, and ends with {} paused trial(s). "
             "To go on, call open_experiment(path).resume() or `waypost resume`, and run it again.",
             paused));
  }
}

}  // namespace waypost
