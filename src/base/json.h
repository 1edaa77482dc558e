#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/value.h"

namespace waypost {

// These write and read strict JSON on one line. A non-finite float is written as {"$float": ...},
// and text that is not UTF-8 as {"$text": base64}. parse_json turns both back, and throws kInvalid
// on malformed input.
void append_json(std::string& out, const Value& value);
std::string to_json(const Value& value);
Value parse_json(std::string_view json);

// These write and read JSON as Python's json module does, with NaN and Infinity. A value to write
// should have no tags.
void append_lenient_json(std::string& out, const Value& value);
Value parse_lenient_json(std::string_view json);

// Returns the value as JSON, cut to a length that fits in a message.
std::string preview(const Value& value);

// A sealed object ends with a member "xxh3": the hash of every byte before that member's comma.
void append_sealed(std::string& out, const Value& map);
bool has_valid_seal(std::string_view json);

}  // namespace waypost
