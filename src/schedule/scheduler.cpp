#include "schedule/scheduler.h"

#include "schedule/asha.h"

namespace waypost {
namespace {

class FifoScheduler final : public Scheduler {
 public:
  Decision judge(const Observation& /*result*/) const override { return Decision::kContinue; }
  void observe(const Observation& /*result*/) override {}
};

const std::string& setting(const Value& description, std::string_view name,
                           const Value& inherited) {
  const Value& own = description[name];
  if (own.is_null() && inherited.is_null()) {
    refuse("The scheduler needs a {0}. Pass {0}= to TuneConfig or to the scheduler.", name);
  }
  return (own.is_null() ? inherited : own).string();
}

}  // namespace

std::unique_ptr<Scheduler> make_scheduler(const Value& description, const Value& metric,
                                          const Value& mode, const Random& random) {
  const std::string& kind = description.at("kind").string();
  if (kind == "fifo") return std::make_unique<FifoScheduler>();
  if (kind != "asha") {
    fail(ErrorKind::kUnsupported, "This release has no scheduler '{}'. Upgrade Waypost.", kind);
  }
  Objective objective{setting(description, "metric", metric),
                      parse_mode(setting(description, "mode", mode))};
  return std::make_unique<AshaScheduler>(AshaOptions::from_value(description), std::move(objective),
                                         random);
}

}  // namespace waypost
