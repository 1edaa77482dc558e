#pragma once

#include "bindings.h"

namespace waypost::python {

// Binds what copies an experiment's files to other storage: a Syncer's plans, and a bucket's last
// uploads.
void bind_syncing(nb::module_& module);

}  // namespace waypost::python
