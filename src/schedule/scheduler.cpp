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

const std::string& require_setting(const Value& value, std::string_view name) {
  if (value.is_null()) {
    refuse("The scheduler needs a {0}. Pass {0}= to TuneConfig or to the scheduler.", name);
  }
  return value.string();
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
    const std::optional<double> score = result.number(watched_metric_);
    if (time && score) divergence_->note(trial, *time, *score);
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

void Scheduler::watch_for_divergence(std::string metric, Divergence divergence) {
  watched_metric_ = std::move(metric);
  divergence_ = std::move(divergence);
}

bool Scheduler::has_diverged(const ReportedResult& result) const {
  const std::optional<double> time = time_of(result);
  const std::optional<double> score = result.number(watched_metric_);
  return divergence_ && time && score && divergence_->is_shown_by(result.trial(), *time, *score);
}

std::unique_ptr<Scheduler> make_scheduler(const SchedulerSettings& settings, const Random& random) {
  const Value& description = settings.description;
  const std::string& kind = description.at("kind").string();
  const auto objective = [&] {
    return Objective{require_setting(settings.metric, "metric"),
                     parse_mode(require_setting(settings.mode, "mode"))};
  };
  if (kind == "fifo") return std::make_unique<FifoScheduler>();
  if (kind == "asha" && description["promote"].is_true()) {
    return std::make_unique<PromotingAsha>(AshaOptions::from_value(description), objective(),
                                           random);
  }
  if (kind == "asha") {
    return std::make_unique<AshaScheduler>(AshaOptions::from_value(description), objective(),
                                           random);
  }
  if (kind == "auto") return std::make_unique<AutoScheduler>(description, objective());
  if (kind == "hyperband") return std::make_unique<HyperBand>(description, objective());
  if (kind == "median") return std::make_unique<MedianStopping>(description, objective());
  if (kind == "pbt") return std::make_unique<Pbt>(description, objective(), random);
  if (kind == "pb2") return std::make_unique<Pb2>(description, objective(), random);
  if (kind == "replay") return std::make_unique<PbtReplay>(description);
  fail(ErrorKind::kUnsupported, "This release has no scheduler '{}'. Upgrade Waypost.", kind);
}

}  // namespace waypost
