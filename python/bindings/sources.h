#pragma once

#include "bindings.h"
#include "store/source.h"

namespace waypost::python {

// A checkpoint source, and the objects whose memory it points into.
struct Source {
  CheckpointSource source;
  std::vector<nb::object> owners;
};

char* to_pointer(nb::handle address);
// The contents of a bytes-like object that cannot be resized.
std::string_view view_of(nb::handle bytes);

}  // namespace waypost::python
