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
    thresholds_.emplace_back(key, *number);
  }
}

bool StopRule::stops(const ReportedResult& result) const {
  return result.number("done").value_or(0) != 0 ||
         std::ranges::any_of(thresholds_, [&](const auto& threshold) {
           const std::optional<double> value = result.number(threshold.first);
           return value && *value >= threshold.second;
         });
}

std::vector<std::string> StopRule::keys_absent_from(const ReportedResult& result) const {
  std::vector<std::string> absent;
  for (const auto& [key, threshold] : thresholds_) {
    if (key != "done" && !result.number(key)) absent.push_back(key);
  }
  return absent;
}

}  // namespace waypost
