#pragma once

#include "control/ledger.h"

namespace waypost {

// What a resume does with the trials that an earlier run left.
struct ResumeChoices {
  enum class Unfinished : std::uint8_t { kResume, kEnd };
  enum class Errored : std::uint8_t { kLeave, kResume, kRestart };

  Unfinished unfinished = Unfinished::kResume;
  Errored errored = Errored::kLeave;
};

// Records the opening, and what the resume does with each trial.
Ledger record_opening(Ledger ledger, fact::Opened opened, const ResumeChoices& choices,
                      SilencedWarnings silenced);

}  // namespace waypost
