#pragma once

#include "control/ledger.h"

namespace waypost {

// What a resume does with the trials that an earlier run left.
struct ResumeChoices {
  enum class Unfinished : std::uint8_t { kResume, kEnd };
  enum class Errored : std::uint8_t { kLeave, kResume, kRestart };

  Unfinished unfinished = Unfinished::kResume;
  Errored errored = Errored::kLeave;
  // The experiment as an argument of the `waypost` command, for advice on the trials that are left.
  std::string location = "DIRECTORY";
};

// Records the opening, and what the resume does with each trial. Warns of what has changed since
// the last run, and of new settings that come too late for some trials.
Ledger record_opening(Ledger ledger, fact::Opened opened, const ResumeChoices& choices,
                      SilencedWarnings silenced);

}  // namespace waypost
