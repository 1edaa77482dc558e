#pragma once

#include "bindings.h"
#include "store/staging.h"

namespace waypost::python {

// A checkpoint source, and the objects whose memory it points into.
struct Source {
  CheckpointSource source;
  std::vector<nb::object> owners;
};

}  // namespace waypost::python
