#pragma once

#include "experiment/backfill.h"

namespace waypost {

// Records a fact from beyond a journal's damage. What the fact presumes and the damage has taken is
// filled in first, and a fact that no longer fits is left out. Returns whether it was recorded.
bool salvage_fact(Ledger& ledger, Backfill& backfill, Fact fact);

}  // namespace waypost
