#include "views/chart_scale.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace waypost {
namespace {

constexpr double kWantedTicks = 5;
constexpr double kLogRatio = 100;
// A value is extreme if the gap before it is this many times the spread of the smaller values. One
// or two values say little about the spread, so they need a wider gap.
constexpr double kExtremeGap = 10;
constexpr double kExtremeGapAfterFew = 100;
// Trials that diverge at different speeds leave no gap, so the distance counts too. It is measured
// in spreads of the smallest three quarters of the values.
constexpr double kExtremeDistance = 30;
// Sound curves peak near one value, where they start. So less is extreme there, in spreads of half.
constexpr double kExtremePeakDistance = 4;
// Values that nearly tie do not make an ordinary one extreme: a spread counts as at least this
// share of their size.
constexpr double kLeastSpread = 0.05;

std::vector<double> round_numbers(double low, double high, double least_step) {
  const double rough = (high / kWantedTicks) - (low / kWantedTicks);
  const double unit = std::pow(10.0, std::floor(std::log10(rough)));
  constexpr std::array kFactors = {1.0, 2.0, 5.0, 10.0};
  const auto* factor = std::ranges::find_if(kFactors.begin(), kFactors.end() - 1, [&](double each) {
    return each * unit * 1.3 >= rough;
  });
  const double step = std::max(least_step, *factor * unit);
  const double first = std::ceil((low / step) - 1e-9);
  std::vector<double> numbers;
  for (int i = 0; i < 3 * kWantedTicks && (first + i) * step <= high + (step * 1e-9); ++i) {
    numbers.push_back((first + i) * step);
  }
  return numbers;
}

}  // namespace

double ChartScale::fraction_of(double value) const {
  // Halving keeps the differences of the largest numbers finite.
  const auto along = [&](double each) { return is_log ? std::log10(each) : each / 2; };
  const double length = along(high) - along(low);
  return length > 0 ? (along(value) - along(low)) / length : 0.5;
}

double ChartScale::value_at(double fraction) const {
  return is_log ? std::pow(10.0, std::lerp(std::log10(low), std::log10(high), fraction))
                : std::lerp(low, high, fraction);
}

std::vector<double> ChartScale::ticks(bool are_whole) const {
  if (low == high) return {low};
  if (!is_log || high < 10 * low) return round_numbers(low, high, are_whole ? 1 : 0);
  std::vector<double> numbers;
  const bool is_short = high < 500 * low;
  for (const double power :
       round_numbers(std::log10(low) - (is_short ? 1 : 0), std::log10(high), 1)) {
    for (const double factor : {1.0, 3.0}) {
      const double number = factor * std::pow(10.0, power);
      const double fraction = fraction_of(number);
      if ((is_short || factor == 1) && std::abs(fraction - 0.5) < 0.501) numbers.push_back(number);
    }
  }
  return numbers;
}

bool suits_log_scale(std::vector<double> values) {
  if (values.size() < 3) return false;
  std::ranges::sort(values);
  const double median = values[(values.size() - 1) / 2];
  const double quartile = values[(values.size() - 1) * 3 / 4];
  return values.front() > 0 && median >= 10 * values.front() &&
         quartile >= kLogRatio * values.front() && values.back() >= 10 * median;
}

double largest_ordinary(std::vector<double> values, double start, ChartValues kind) {
  std::ranges::sort(values);
  const bool are_peaks = kind == ChartValues::kCurvePeaks;
  const auto spread_to = [&](std::size_t i) {
    return std::max(values[i] - start, kLeastSpread * std::abs(values[i]));
  };
  const std::size_t typical = are_peaks ? (values.size() - 1) / 2 : (values.size() - 1) * 3 / 4;
  const double distance = are_peaks ? kExtremePeakDistance : kExtremeDistance;
  for (std::size_t i = (values.size() - 1) / 2; i + 1 < values.size(); ++i) {
    if (values[i] <= start) continue;
    const double gap = i < 2 ? kExtremeGapAfterFew : kExtremeGap;
    const bool is_far = i >= std::max<std::size_t>(typical, 2) && values[typical] > start &&
                        values[i + 1] - start > distance * spread_to(typical);
    if (is_far || values[i + 1] - values[i] > gap * spread_to(i)) return values[i];
  }
  return values.back();
}

}  // namespace waypost
