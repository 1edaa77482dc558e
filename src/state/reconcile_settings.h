#pragma once

#include "state/experiment_state.h"

namespace waypost {

// The identifiers that a new experiment takes where its settings give none.
struct FreshIdentifiers {
  std::string experiment_id;
  std::uint64_t seed = 0;
  std::uint64_t id_seed = 0;
};

// Returns the settings to journal for a run of the experiment that `state` describes, which may be
// new. Throws kInvalid, with the differences, if `requested` describes another search. The
// requested space may be either the original one or the one that the experiment was extended to.
Value reconcile_settings(const ExperimentState& state, Value requested,
                         const FreshIdentifiers& fresh);

// Compares two values of a setting, ignoring the order of keys and whether a number is whole.
bool is_same_setting(const Value& a, const Value& b);

}  // namespace waypost
