#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace waypost {

// A value that varies in a search space, as an analysis or a chart needs to know it.
struct Parameter {
  enum class Kind : std::uint8_t {
    kNumber,    // A distribution, or a choice or grid of numbers.
    kCategory,  // Any other choice or grid.
    kComputed,  // A sample_from, of whose values the space knows nothing.
  };

  std::string path;
  Kind kind = Kind::kNumber;
  bool is_log = false;          // So are listed numbers that are more even on a log scale.
  bool is_conditional = false;  // It lies inside an option, so some configs may lack it.
  std::optional<double> low;    // The least and the greatest number, if there are such.
  std::optional<double> high;
};

// Lists the parameters in the order of their paths. One that lies in several options is listed
// once, with a range that covers them all.
std::vector<Parameter> parameters_of(const Value& space);

// Returns the space with a choice in place of each grid, and with listed numbers in rising order. A
// Cube then has an ordered axis for those.
Value with_grids_as_choices(Value space);

}  // namespace waypost
