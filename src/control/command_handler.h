#pragma once

#include "control/resource_pool.h"
#include "control/retention_enforcer.h"

namespace waypost {

// Records what a command from the user asks for (docs/formats.md), and returns its answer. Throws,
// having changed nothing, if it cannot be done. `pool` is null if no trials run here.
Value apply_command(Ledger& ledger, RetentionEnforcer& retention, const ResourcePool* pool,
                    const Value& command);

// Returns the part of a command's answer that the journal keeps, for a sender that asks again.
Value journaled_answer(const Value& command, const Value& answer);

}  // namespace waypost
