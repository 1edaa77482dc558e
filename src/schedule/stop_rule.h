#pragma once

#include <string>
#include <vector>

#include "schedule/scheduler.h"

namespace waypost {

// RunConfig(stop={...}): a trial stops when any value reaches its threshold, or reports `done`.
class StopRule {
 public:
  // A map of thresholds, which may nest, or null.
  explicit StopRule(const Value& thresholds);

  bool stops(const ReportedResult& result) const;
  std::vector<std::string> keys_absent_from(const ReportedResult& result) const;

 private:
  std::vector<std::pair<std::string, double>> thresholds_;
};

}  // namespace waypost
