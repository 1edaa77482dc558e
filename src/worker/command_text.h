#pragma once

#include "base/value.h"

// What passes as text between a search and a program that knows nothing of it.
namespace waypost {

// Puts the config's values in place of {name} and {outer/inner}. Other braces stay, and what is
// put in is not looked at again.
std::string fill_placeholders(std::string_view argument, const Value& config);

// The metrics in a line that is a JSON object, or has words such as "loss=0.3". Null if none.
Value metrics_in_line(std::string_view line);

}  // namespace waypost
