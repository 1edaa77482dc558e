#pragma once

#include <set>

#include "control/finished_front.h"
#include "control/ledger.h"
#include "retention/planner.h"

// These functions describe a search's trials to the RetentionPlanner.
namespace waypost {

// Returns the ids of the trial's checkpoints that a running attempt, a clone or the scheduler
// needs.
std::set<std::size_t> needed_checkpoints(const Ledger& ledger, const Trial& trial);

// Returns the trial's first `count` checkpoints as a series, which borrows their footprints.
Series series_of(const Settings& settings, const Trial& trial, std::size_t count,
                 const std::set<std::size_t>& needed, const FinishedFront& front);

OverallRules overall_rules(const Settings& settings);

}  // namespace waypost
