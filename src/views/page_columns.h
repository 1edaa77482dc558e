#pragma once

#include <string>
#include <vector>

#include "state/experiment_state.h"

// The values in the page's columns. A name that the user chose is never a key in the page's data,
// because JSON could mistake it for a tag, and JavaScript for one of its own properties.
namespace waypost {

// Turns a value into a number that JavaScript holds exactly, a bool, null, or short text.
Value page_cell(const Value& value);

// Returns the trial's name, or its id if the name only repeats that and the trainable's name.
const std::string& trial_label(const Trial& trial);

// Calls `visit` with the "a/b" path and the value of each leaf under `map`. The caller lends `path`
// as a buffer, since a million results would otherwise allocate a string for each leaf.
template <class Visit>
void visit_leaves(const Value& map, std::string& path, const Visit& visit) {
  if (!map.is_map()) return;
  const std::size_t prefix = path.size();
  for (const auto& [key, value] : map.map()) {
    path += key;
    if (value.is_map() && value.tag().empty() && !value.map().empty()) {
      path += '/';
      visit_leaves(value, path, visit);
    } else {
      visit(path, value);
    }
    path.resize(prefix);
  }
}

// Divides the leaves of the configs into constants, which all configs share, and parameters.
//
// It owns its data and never changes, so any number of threads may use it at once.
class PageParameters {
 public:
  explicit PageParameters(const ExperimentState& state);

  const std::vector<std::string>& names() const { return varying_; }
  // Returns a [path, value] pair for each constant.
  const Value::List& constants() const { return constants_; }
  // Returns the config's cell for each parameter, in the order of `names`.
  Value cells(const Value& config) const;

 private:
  std::vector<std::string> varying_;
  Value::List constants_;
};

}  // namespace waypost
