#pragma once

#include <string>

#include "base/value.h"

// Encodes the records of a TensorBoard event file, which is a header and then one for each result.
namespace waypost::tensorboard {

// The header also makes a running TensorBoard forget what it has read from an earlier file in the
// same directory.
void append_header(std::string& out, double time, const Value::Map& flat_config);
// Numbers become scalars, and lists of numbers become histograms.
void append_result(std::string& out, double time, const Value::Map& flat_result);

}  // namespace waypost::tensorboard
