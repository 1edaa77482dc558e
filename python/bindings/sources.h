#pragma once

#include "bindings.h"
#include "store/source.h"

namespace waypost::python {

// A CheckpointSource, with the Python objects whose memory it points into. Hold the GIL to copy or
// destroy it.
struct Source {
  CheckpointSource source;
  std::vector<nb::object> owners;
};

char* to_pointer(nb::handle address);
// Returns the contents of a bytes-like object, which must not be resizable.
std::string_view view_of(nb::handle bytes);

}  // namespace waypost::python
