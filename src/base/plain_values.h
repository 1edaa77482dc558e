#pragma once

#include "base/value.h"

// Values as other tools expect them: without Waypost's tags, and without nesting.
namespace waypost {

// The nearest thing in plain JSON: a tuple is a list, and an object of the space its repr.
Value without_tags(const Value& value);

// The leaves of an untagged map, by their "a/b" paths.
Value::Map flattened(const Value& map);

}  // namespace waypost
