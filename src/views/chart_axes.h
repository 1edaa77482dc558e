#pragma once

#include <limits>
#include <span>
#include <string>
#include <vector>

#include "numeric/objective.h"

// Places the trials on the axis of a parameter or a metric. Every axis has:
// - its "name", and a "title" and a wrapped "label", which are escaped for Plotly;
// - the "layout" of a Plotly axis, and each trial's "position" on that, or null;
// - for parallel coordinates, each trial's "height", from 0 to 1 or below 0 if it has no value, and
//   the "ticks", each with such a "height" and a "text".
namespace waypost {

// `values` has null for a trial that lacks the parameter, and they decide the scale if `is_log`
// does not. The axis also has each trial's "cell", which is its position rounded to a contour's
// grid, and says if it "is_category".
Value parameter_axis(const std::string& name, std::span<const Value* const> values,
                     std::optional<bool> is_log);

// A value that is not finite, or so poor that it would flatten the others, is placed just beyond
// them, and its trial is listed as "off_scale". The `leaders` never are. The axis also has the
// "text" of each trial's value.
Value metric_axis(const std::string& name, std::span<const std::optional<double>> values,
                  std::optional<Mode> mode, std::span<const std::size_t> leaders);

// The least and the greatest finite value of one curve.
struct CurveExtent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void add(double value);
};

// Describes a "linear" and a "log" axis for curves. Each has a Plotly "layout" that leaves out what
// would flatten the other curves, the "range" that remains, and how many curves are "cut".
Value curve_axes(std::span<const CurveExtent> extents, std::optional<Mode> mode);

// These format a number, and the result of page_cell, for a label. They do not escape it.
std::string chart_number(double number, int digits = 6);
std::string cell_text(const Value& cell);

}  // namespace waypost
