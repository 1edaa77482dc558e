#include "state/result_view.h"

#include <array>

#include "base/clock.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::array kCounters = std::to_array<std::string_view>(
    {"training_iteration", "timestamp", "time_this_iter_s", "time_total_s", "time_since_restore",
     "iterations_since_restore", "timesteps_total", "timesteps_since_restore", "episodes_total"});

}  // namespace

// Returns null if `key` is not a counter, or if the trial's own value for it takes precedence.
Value ResultView::counter(std::string_view key) const {
  if (key == "time_total_s") return result_.total_seconds;
  if (key == "time_since_restore") return result_.total_seconds - result_.attempt.start_seconds;
  if (key == "iterations_since_restore") return result_.iteration - result_.attempt.start_iteration;
  if (result_.metrics.find(key) != nullptr) return {};
  if (key == "training_iteration") return result_.iteration;
  if (key == "timestamp") return static_cast<std::int64_t>(result_.time);
  if (key == "time_this_iter_s") return result_.seconds;
  if (key == "timesteps_total") return result_.total_timesteps;
  if (key == "timesteps_since_restore" && result_.total_timesteps) {
    return *result_.total_timesteps - result_.attempt.start_timesteps;
  }
  if (key == "episodes_total") return result_.total_episodes;
  return {};
}

std::optional<double> ResultView::number(std::string_view key) const {
  if (const Value filled = counter(key); !filled.is_null()) return filled.number();
  const Value* reported = result_.metrics.find_nested(key);
  return reported != nullptr ? reported->as_number() : std::nullopt;
}

std::optional<double> ResultView::latest_number(std::string_view key) const {
  std::optional<double> value = number(key);
  for (std::size_t rows = trial_.rows_through(result_.generation, result_.iteration);
       !value && rows > 0; --rows) {
    const TrialResult& earlier = trial_.history[rows - 1];
    if (earlier.generation != result_.generation) break;
    value = ResultView(trial_, earlier).number(key);
  }
  return value;
}

Value ResultView::metrics() const {
  Value metrics = result_.metrics;
  for (const std::string_view key : kCounters) {
    if (Value filled = counter(key); !filled.is_null()) metrics.set(key, std::move(filled));
  }
  return metrics;
}

Value ResultView::all_keys(const ExperimentState& state) const {
  Value all = metrics();
  const bool is_last = !trial_.history.empty() && &result_ == &trial_.history.back();
  const bool went_on = trial_.extended_to && !is_last;
  all.set("done", (result_.decision == Decision::kStop && !went_on) ||
                      (is_last && trial_.status == TrialStatus::kTerminated));
  if (!state.settings().is_class()) {
    all.set("checkpoint_dir_name",
            result_.checkpoint ? Value(checkpoint_name(*result_.checkpoint)) : Value());
    if (result_.checkpoint) all.set("should_checkpoint", true);
  }
  const Host& host = state.host(result_.attempt.host);
  all.set("trial_id", trial_.id);
  all.set("date", local_date(result_.time));
  all.set("pid", result_.pid);
  all.set("hostname", host.name);
  all.set("node_ip", host.address);
  if (trial_.generations.size() > 1) all.set("config", config());
  return all;
}

}  // namespace waypost
