#pragma once

#include <span>
#include <unordered_map>

#include "manager/history.h"
#include "views/curve.h"

namespace waypost {

// The metrics of a manager's run, under their "a/b" names and in order of appearance. It looks at a
// report once, unless a resume has taken some back. It owns its data, and is not thread-safe.
class RunMetrics {
 public:
  // `reports` are all that the run has now.
  void update(std::span<const History::Report> reports);

  // Returns the "name" of each metric, its latest "value", and the "step" of that.
  Value latest() const;
  // Returns a list for each report: its step, its total seconds, its time, and its value or null
  // for each metric. The reports must be among those of the last update.
  Value rows(std::span<const History::Report> reports) const;
  // Returns {"columns", "omitted"}. A column is a numeric metric's describe_curves, with a "title"
  // for a chart.
  Value curves();

 private:
  struct Metric {
    Curve curve;
    Value value;
    std::size_t step = 0;
    // The points from this index on belong to `open_step`.
    std::size_t first_of_step = 0;
    std::size_t open_step = 0;

    void add(const History::Report& report, double number);
    void spread_over_step();
  };

  std::vector<Metric> metrics_;
  std::unordered_map<std::string, std::size_t> places_;
  std::size_t seen_ = 0;
  History::Report last_seen_;  // It has no metrics.
};

}  // namespace waypost
