#pragma once

#include <string>
#include <vector>

#include "schedule/scheduler.h"

namespace waypost {

// The rule of RunConfig(stop={...}): a trial stops when a metric reaches its threshold, or when it
// reports `done`. A threshold is a number to rise to, {"above": number} or {"below": number}. It is
// immutable.
class StopRule {
 public:
  struct Threshold {
    std::string path;    // The whole path in the rule, such as "loss/below".
    std::string metric;  // The path without its direction.
    double value = 0;
    bool is_below = false;

    bool has_direction() const { return path != metric; }
  };

  StopRule() = default;
  // `thresholds` is a map, which may nest, or null.
  explicit StopRule(const Value& thresholds);

  const std::vector<Threshold>& thresholds() const { return thresholds_; }
  bool stops(const ReportedResult& result) const;
  std::vector<std::string> keys_absent_from(const ReportedResult& result) const;

 private:
  std::vector<Threshold> thresholds_;
};

}  // namespace waypost
