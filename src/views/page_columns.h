#pragma once

#include "state/experiment_state.h"

// Configs and metrics as the page's columns. Users' names are never keys, which JSON could
// mistake for tags and JavaScript for its own.
namespace waypost {

// A number that JavaScript holds exactly, a bool, null, or short text.
Value page_cell(const Value& value);

// Splits the configs' leaves into those that all have in common and those that differ.
class PageParameters {
 public:
  explicit PageParameters(const ExperimentState& state);

  Value names() const { return Value::list_of(varying_); }
  // A [path, value] pair for each.
  const Value::List& constants() const { return constants_; }
  // One for each of the names.
  Value cells(const Value& config) const;

 private:
  std::vector<std::string> varying_;
  Value::List constants_;
};

// {"columns", "omitted"}, with the objective first. A column has its "name", each trial's "last"
// value, the "counts" of each trial's points, whether any were "thinned" to the "limit", and the
// "points": base64 of a float32 iteration, seconds and value for each.
Value page_metrics(const ExperimentState& state);

}  // namespace waypost
