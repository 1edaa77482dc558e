#pragma once

#include <cstdint>
#include <vector>

namespace waypost {

// A range of numbers on a linear or a logarithmic axis. It is an immutable value.
struct ChartScale {
  double low = 0;
  double high = 1;
  bool is_log = false;

  // Returns how far along the axis a value lies, from 0 to 1. A range of one value has it at 0.5.
  double fraction_of(double value) const;
  double value_at(double fraction) const;
  // Returns a few round numbers in the range.
  std::vector<double> ticks(bool are_whole) const;
};

// Returns whether a linear axis would crowd most of the values at its low end. They must be finite.
bool suits_log_scale(std::vector<double> values);

enum class ChartValues : std::uint8_t { kLastValues, kCurvePeaks };

// Returns the largest of the values that an axis from `start` can show without flattening the
// smaller ones. At least half of the values stay within it. They must be finite, and not empty.
double largest_ordinary(std::vector<double> values, double start, ChartValues kind);

}  // namespace waypost
