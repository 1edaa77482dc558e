#include "state/stop_reason.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace waypost {
namespace {

struct CauseText {
  std::string_view name;
  std::string_view phrase;
};

// In the order of StopCause.
constexpr std::array kCauses = std::to_array<CauseText>({
    {"stop", "it met stop= or reported done"},
    {"extension", "it reached the iteration that it was extended to"},
    {"max_t", "it reached max_t"},
    {"diverged", "its metric was not finite"},
    {"scheduler", "the scheduler ranked it below others"},
    {"unpromising", "a new trial promised more"},
    {"budget", "the budget could not finish both it and a more promising trial"},
    {"policy", "a stopper or other code of the search asked for it"},
    {"user", "it was stopped by hand"},
    {"repair", "a repair could not continue it exactly"},
});

}  // namespace

Value stop_reason(StopCause cause, std::optional<double> chance) {
  Value reason = Value::Map{{"cause", kCauses.at(static_cast<std::size_t>(cause)).name}};
  if (chance) reason.set("chance", std::round(*chance * 1000) / 1000);
  return reason;
}

Value describe_stop(const Trial& trial) {
  const Value& cause = trial.stop_reason["cause"];
  if (!trial.stop_iteration || !cause.is_string()) return {};
  const auto* known = std::ranges::find(kCauses, cause.string(), &CauseText::name);
  const std::string_view phrase = known != kCauses.end() ? known->phrase : cause.string();
  const std::optional<double> chance = trial.stop_reason["chance"].as_number();
  if (!chance) return phrase;
  return text("{}; its chance to become the best was {}", phrase,
              *chance < 0.001 ? "under 0.1%" : text("{:.1f}%", 100 * *chance));
}

}  // namespace waypost
