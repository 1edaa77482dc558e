#pragma once

#include "base/fail.h"
#include "base/json.h"

namespace waypost {

// Like Value's accessors, it throws kInvalid where there is no such thing. `V` may be const.
template <class V>
V& item_at(V& list, std::size_t index) {
  if (index >= list.list().size()) {
    refuse("Expected a list of at least {} items, got {}.", index + 1, preview(list));
  }
  return list.list()[index];
}

}  // namespace waypost
