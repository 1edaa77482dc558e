#pragma once

#include <string>
#include <vector>

#include "views/page_columns.h"

// Prepares what the charts show, for the page and for Python alike. The charts themselves are the
// templates in python/waypost/_charts/templates.yaml, which refer to these values by their keys.
// Users' text is escaped for Plotly everywhere but in a "name".
namespace waypost {

// `columns` are those of PageMetrics. Returns:
// - "trials": each trial's "index", "label" and "hover" text, the lists of trials that are
//   "finished", "unfinished", "stopped" early, "infeasible" or "failed", and the "leaders", which
//   are the Pareto front or the best trial, under the "leaders_name";
// - an axis (chart_axes.h) for each of the "params", and for each of the "metrics" that is a
// number;
// - how many of the first metrics are "objectives", and the chart that is best for an "opening".
//
// A metric also has its trials "ranked" from the worst, the same in three named "bands", and the
// "best_so_far" if it has a direction.
Value chart_data(const ExperimentState& state, const PageParameters& parameters,
                 const Value& columns);

// Returns chart_data with those "columns" added. They are the page's if `metrics` is empty.
Value read_chart_data(const ExperimentState& state, std::vector<std::string> metrics);

// Returns the "labels", "shares" and "errors" of the parameters, the least important first, with
// their "places", the metric's "name", a "title" that says how far to trust them, and the "problem"
// if there are none.
Value chart_importances(const ExperimentState& state, const Objective& objective);

}  // namespace waypost
