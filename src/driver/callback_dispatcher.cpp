#include "driver/callback_dispatcher.h"

#include <algorithm>

namespace waypost {
namespace {

constexpr double kIdleSeconds = 0.1;

}  // namespace

void CallbackDispatcher::replay(const ExperimentDirectory& directory, const Hook& listen_directly) {
  directory.read([&](const ExperimentState& state, const Fact& fact, bool is_first_report) {
    translator_.note(state, fact, is_first_report);
    Value::List events = translator_.take();
    if (events.empty()) return;
    listen_directly(Value::Map{{"events", std::move(events)}, {"replayed", true}});
  });
}

Value CallbackDispatcher::dispatch(std::optional<std::size_t> total_trials, double steady_time,
                                   const std::function<void()>& on_trial_end) {
  Value::List events = translator_.take();
  if (events.empty() && steady_time - last_call_at_ < kIdleSeconds) return {};
  last_call_at_ = steady_time;
  const auto is_end = [](const Value& each) {
    return each["event"] == "completed" || each["event"] == "failed";
  };
  if (std::ranges::any_of(events, is_end)) on_trial_end();
  Value request = Value::Map{{"replayed", false}, {"total", total_trials}};
  request.set("events", std::move(events));
  return listen_(request);
}

}  // namespace waypost
