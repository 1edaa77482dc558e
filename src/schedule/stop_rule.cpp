#include "schedule/stop_rule.h"

#include <algorithm>

#include "base/json.h"

namespace waypost {

StopRule::StopRule(const Value& thresholds) {
  if (thresholds.is_null()) return;
  for (const std::string& key : leaf_paths(thresholds)) {
    const Value& threshold = *thresholds.find_nested(key);
    const std::optional<double> number = threshold.as_number();
    if (!number) refuse("stop['{}'] must be a number, not {}.", key, preview(threshold));
    const bool is_below = key.ends_with("/below");
    const bool has_direction = is_below || key.ends_with("/above");
    thresholds_.push_back({.path = key,
                           .metric = has_direction ? key.substr(0, key.rfind('/')) : key,
                           .value = *number,
                           .is_below = is_below});
  }
}

bool StopRule::stops(const ReportedResult& result) const {
  return result.number("done").value_or(0) != 0 ||
         std::ranges::any_of(thresholds_, [&](const Threshold& threshold) {
           // A nested metric may itself be named "below" or "above".
           if (const auto own = result.number(threshold.path)) return *own >= threshold.value;
           const std::optional<double> value = result.number(threshold.metric);
           return threshold.is_below ? value && *value <= threshold.value
                                     : value >= threshold.value;
         });
}

std::vector<std::string> StopRule::keys_absent_from(const ReportedResult& result) const {
  std::vector<std::string> absent;
  for (const Threshold& each : thresholds_) {
    if (each.path == "done" || result.number(each.path) || result.number(each.metric)) continue;
    absent.push_back(each.metric);
  }
  return absent;
}

}  // namespace waypost
