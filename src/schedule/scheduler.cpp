#include "schedule/scheduler.h"

#include "schedule/asha.h"
#include "schedule/auto_scheduler.h"
#include "schedule/hyperband.h"
#include "schedule/median_stopping.h"
#include "schedule/pb2.h"
#include "schedule/pbt.h"
#include "schedule/promoting_asha.h"
#include "schedule/replay.h"

namespace waypost {
namespace {

class FifoScheduler final : public Scheduler {
 public:
  FifoScheduler() : Scheduler({}) {}

  Decision decide(const ReportedResult& /*result*/,
                  const SchedulerContext& /*context*/) const override {
    return Decision::kContinue;
  }
};

void require_setting(const Value& value, std::string_view name) {
  if (value.is_null()) {
    refuse("The scheduler needs a {0}. Pass {0}= to TuneConfig or to the scheduler.", name);
  }
}

}  // namespace

void Scheduler::add(std::size_t trial) {
  if (is_live(trial)) return;
  running_.insert(trial);
  on_added(trial);
}

void Scheduler::observe(const ReportedResult& result, Decision decision) {
  const std::size_t trial = result.trial();
  if (!is_live(trial)) return;
  if (decision == Decision::kPause) {
    running_.erase(trial);
    paused_[trial] = ++pauses_;
  }
  if (divergence_) {
    const std::optional<double> time = time_of(result);
    if (time && result.has_objectives(watched_)) {
      divergence_->note(trial, *time, result.has_finite_objectives(watched_));
    }
  }
  on_result(result);
  if (decision == Decision::kStop) remove(trial);
}

void Scheduler::resume(std::size_t trial, ResumeKind kind) {
  if (paused_.erase(trial) == 0) return;
  running_.insert(trial);
  on_resumed(trial, kind);
}

void Scheduler::remove(std::size_t trial) {
  if (divergence_) divergence_->forget(trial);
  if (running_.erase(trial) + paused_.erase(trial) > 0) on_removed(trial);
}

void Scheduler::watch_for_divergence(Goal goal, Divergence divergence) {
  watched_ = std::move(goal);
  divergence_ = std::move(divergence);
}

bool Scheduler::has_diverged(const ReportedResult& result) const {
  const std::optional<double> time = time_of(result);
  return divergence_ && time && result.has_objectives(watched_) &&
         !result.has_finite_objectives(watched_) && divergence_->is_shown_at(result.trial(), *time);
}

std::unique_ptr<Scheduler> make_scheduler(const SchedulerSettings& settings, const Random& random) {
  const Value& description = settings.description;
  const std::string& kind = description.at("kind").string();
  const auto goal = [&] {
    require_setting(settings.metric, "metric");
    require_setting(settings.mode, "mode");
    return settings.goal();
  };
  const auto objective = [&] {
    if (!settings.metric.is_list()) return goal().objectives.front();
    refuse(
        "This scheduler ranks trials by one metric, so it cannot take several objectives. Use "
        "ASHAScheduler without promote, or AutoSearch with no scheduler.");
  };
  if (kind == "fifo") return std::make_unique<FifoScheduler>();
  if (kind == "asha" && description["promote"].is_true()) {
    return std::make_unique<PromotingAsha>(AshaOptions::from_value(description), objective(),
                                           random);
  }
  if (kind == "asha") {
    return std::make_unique<AshaScheduler>(AshaOptions::from_value(description), goal(), random);
  }
  if (kind == "auto") return std::make_unique<AutoScheduler>(description, goal());
  if (kind == "hyperband") return std::make_unique<HyperBand>(description, objective());
  if (kind == "median") return std::make_unique<MedianStopping>(description, objective());
  if (kind == "pbt") return std::make_unique<Pbt>(description, objective(), random);
  if (kind == "pb2") return std::make_unique<Pb2>(description, objective(), random);
  if (kind == "replay") return std::make_unique<PbtReplay>(description);
  fail(ErrorKind::kUnsupported, "This release has no scheduler '{}'. Upgrade Waypost.", kind);
}

}  // namespace waypost
