#pragma once

#include "control/ledger.h"
#include "retention/overall_retention.h"

// What one trial says about its own checkpoints.
namespace waypost {

// The ids that a running attempt, a clone or the policy depends on.
std::set<std::size_t> needed_checkpoints(const Ledger& ledger, const Trial& trial);

// A verdict for each of the first `count` checkpoints, under these settings.
std::vector<Verdict> judge_checkpoints(const Settings& settings, const Trial& trial,
                                       std::size_t count, const std::set<std::size_t>& needed);

// The same for the committed ones, as the rules over all trials take them.
std::vector<RetentionClass> retention_classes_of(const Settings& settings, const Trial& trial,
                                                 const std::set<std::size_t>& needed);

// Trials are compared by the search's metric even where each keeps its most recent.
Score overall_score(const Settings& settings, const Trial& trial,
                    const TrialCheckpoint& checkpoint);

OverallRetention::Rules overall_rules(const Settings& settings);

}  // namespace waypost
