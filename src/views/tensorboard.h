#pragma once

#include "base/value.h"

// The records of a TensorBoard event file. Those of later results are appended.
namespace waypost::tensorboard {

// Also has a running TensorBoard forget what it read from an earlier file of the same directory.
void append_header(std::string& out, double time, const Value::Map& flat_config);
// Numbers become scalars, and lists of numbers histograms.
void append_result(std::string& out, double time, const Value::Map& flat_result);

}  // namespace waypost::tensorboard
