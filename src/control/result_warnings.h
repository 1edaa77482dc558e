#pragma once

#include "control/ledger.h"
#include "state/result_view.h"

// These functions warn of what a trial's results show to be amiss in the search.
namespace waypost {

// Returns a sentence on how this kind of trainable saves its state.
std::string_view saving_advice(const Settings& settings);

// Call this for a new result, with what the scheduler has decided.
void warn_of_result(Ledger& ledger, const Trial& trial, const ResultView& result,
                    Decision decision);
// Call this for a result at which the stop rule ends the trial.
void warn_of_counted_done(Ledger& ledger, const Trial& trial, const ResultView& result);
// Call this when a trial's function has ended without an error.
void warn_of_finished_trial(Ledger& ledger, const Trial& trial);

}  // namespace waypost
