#include "run/audience.h"

#include <algorithm>

namespace waypost {
namespace {

constexpr double kIdleSeconds = 0.1;

}  // namespace

void Audience::tell_past(const ExperimentDirectory& directory, const Hook& listen_directly) {
  directory.read([&](const ExperimentState& state, const Fact& fact, bool is_news) {
    narrator_.note(state, fact, is_news);
    Value::List events = narrator_.take();
    if (events.empty()) return;
    listen_directly(Value::Map{{"events", std::move(events)}, {"replayed", true}});
  });
}

Value Audience::tell(std::optional<std::size_t> total_trials, double steady_time,
                     const std::function<void()>& on_trial_end) {
  Value::List events = narrator_.take();
  if (events.empty() && steady_time - told_at_ < kIdleSeconds) return {};
  told_at_ = steady_time;
  const auto is_end = [](const Value& each) {
    return each["event"] == "completed" || each["event"] == "failed";
  };
  if (std::ranges::any_of(events, is_end)) on_trial_end();
  Value request = Value::Map{{"replayed", false}, {"total", total_trials}};
  request.set("events", std::move(events));
  return listen_(request);
}

}  // namespace waypost
