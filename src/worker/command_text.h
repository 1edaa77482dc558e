#pragma once

#include "base/value.h"

// Converts configs to arguments and output to metrics, for a program that is unaware of Waypost.
namespace waypost {

// Replaces {name} and {outer/inner} with the config's values. Other braces stay, and the inserted
// text is not scanned again.
std::string fill_placeholders(std::string_view argument, const Value& config);

// Returns the metrics in a line that is a JSON object or has words such as "loss=0.3". Returns null
// if there are none.
Value metrics_in_line(std::string_view line);

// The same for the lines that Keras prints, "3/3 - 1s - loss: 0.3", and Transformers,
// "{'loss': 0.3}".
Value metrics_in_framework_line(std::string_view line);

// Removes terminal escape sequences, and the text that a carriage return would overwrite.
std::string visible_text(std::string_view line);

}  // namespace waypost
