#include "control/opening.h"

namespace waypost {

Ledger record_opening(Ledger ledger, fact::Opened opened, const ResumeChoices& choices,
                      SilencedWarnings silenced) {
  using Errored = ResumeChoices::Errored;
  ledger.silence(std::move(silenced));
  const bool ran_before = ledger.state().opened();
  const Value earlier_code = ledger.settings().code_fingerprint;
  ledger.record(std::move(opened));
  if (ran_before && earlier_code != ledger.settings().code_fingerprint) {
    ledger.notify("The trainable's code has changed since this experiment last ran.");
  }
  for (const Trial& trial : ledger.state().trials()) {
    if (!trial.ended() && choices.unfinished == ResumeChoices::Unfinished::kEnd) {
      ledger.record(fact::Finished{trial.index});
    }
    if (trial.status == TrialStatus::kError && choices.errored != Errored::kLeave) {
      ledger.record(fact::Reopened{.trial = trial.index,
                                   .from_scratch = choices.errored == Errored::kRestart});
    }
  }
  return ledger;
}

}  // namespace waypost
