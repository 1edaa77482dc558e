#pragma once

#include "base/value.h"

// These functions convert values for other tools, which expect no tags and no nesting.
namespace waypost {

// Returns the nearest value in plain JSON. A tuple becomes a list, and an object of the search
// space becomes its repr.
Value without_tags(const Value& value);

// Returns the leaves of an untagged map, keyed by their "a/b" paths.
Value::Map flattened(const Value& map);

}  // namespace waypost
