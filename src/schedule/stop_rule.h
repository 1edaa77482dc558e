#pragma once

#include <string>
#include <vector>

#include "schedule/scheduler.h"

namespace waypost {

// The rule of RunConfig(stop={...}): a trial stops when a metric reaches its threshold, or when it
// reports `done`. It is immutable.
class StopRule {
 public:
  StopRule() = default;
  // `thresholds` is a map, which may nest, or null.
  explicit StopRule(const Value& thresholds);

  bool stops(const ReportedResult& result) const;
  std::vector<std::string> keys_absent_from(const ReportedResult& result) const;

 private:
  std::vector<std::pair<std::string, double>> thresholds_;
};

}  // namespace waypost
