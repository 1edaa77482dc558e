#include "views/curve.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "base/base64.h"
#include "views/chart_axes.h"

namespace waypost {
namespace {

constexpr float kGap = std::numeric_limits<float>::quiet_NaN();

float to_float(double number) {
  return std::abs(number) <= std::numeric_limits<float>::max() ? static_cast<float>(number) : kGap;
}

}  // namespace

void Curve::add(double iteration, double seconds, double value) {
  points.push_back({to_float(iteration), to_float(seconds), to_float(value)});
  thinned.clear();
}

// Thinning keeps both ends and the extremes of each interval, so that a spike stays visible.
const std::vector<Curve::Point>& Curve::thinned_to(std::size_t limit) {
  if (points.size() <= limit) return points;
  if (!thinned.empty() && thinned_limit == limit) return thinned;
  const std::size_t intervals = (limit - 2) / 2;
  const std::span<const Point> inner = std::span(points).subspan(1, points.size() - 2);
  thinned_limit = limit;
  thinned = {points.front()};
  for (std::size_t i = 0; i < intervals; ++i) {
    const Point* low = &inner[inner.size() * i / intervals];
    const Point* high = low;
    const Point* const end = inner.data() + (inner.size() * (i + 1) / intervals);
    for (const Point* each = low; each != end; ++each) {
      if (each->value < low->value || std::isnan(low->value)) low = each;
      if (each->value > high->value || std::isnan(high->value)) high = each;
    }
    thinned.push_back(*std::min(low, high));
    if (low != high) thinned.push_back(*std::max(low, high));
  }
  thinned.push_back(points.back());
  return thinned;
}

Value describe_curves(std::string_view name, const std::vector<Curve*>& curves, std::size_t limit,
                      std::optional<Mode> mode) {
  Value::List last;
  Value::List counts;
  std::vector<Curve::Point> points;
  std::vector<CurveExtent> extents;
  bool is_thinned = false;
  for (Curve* curve : curves) {
    const std::size_t first = points.size();
    if (curve != nullptr) {
      is_thinned = is_thinned || curve->points.size() > limit;
      CurveExtent& extent = extents.emplace_back();
      for (const Curve::Point& point : curve->thinned_to(limit)) {
        // A clone may go back to an earlier iteration, and no line should lead there.
        if (curve->may_go_back && points.size() > first &&
            point.iteration <= points.back().iteration) {
          points.push_back({point.iteration, point.seconds, kGap});
        }
        points.push_back(point);
        extent.add(point.value);
      }
    }
    last.push_back(curve != nullptr ? curve->last : Value());
    counts.emplace_back(points.size() - first);
  }
  const std::string_view bytes(reinterpret_cast<const char*>(points.data()),
                               std::span(points).size_bytes());
  Value column = Value::Map{{"name", name}};
  column.set("last", std::move(last));
  column.set("counts", std::move(counts));
  column.set("thinned", is_thinned);
  column.set("limit", limit);
  column.set("axes", curve_axes(extents, mode));
  column.set("points", to_base64(bytes));
  return column;
}

}  // namespace waypost
