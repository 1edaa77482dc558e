#include "control/ledger.h"

#include <span>

#include "base/overloaded.h"
#include "state/result_view.h"

namespace waypost {

void Ledger::replay(const Fact& fact) {
  const auto* report = std::get_if<fact::Reported>(&fact);
  const bool is_first_report =
      report != nullptr && state_->trial(report->trial).needs_decision(report->iteration);
  const auto* resumed = std::get_if<fact::Resumed>(&fact);
  // The scheduler never heard that the user had paused the trial, so it hears of no resume.
  const bool was_held = resumed != nullptr && state_->trial(resumed->trial).held;
  const bool had_stand_in = settings().is_stand_in;
  const auto* opened = std::get_if<fact::Opened>(&fact);
  const bool ranks_anew = opened != nullptr && scheduler_ &&
                          scheduler_->traits().knows_constraints &&
                          opened->settings["constraints"] != settings().scheduler.constraints;
  state_->apply(fact);
  if (!scheduler_ || ranks_anew || had_stand_in != settings().is_stand_in) start_scheduler();
  if (is_first_report) {
    const Trial& trial = state_->trial(report->trial);
    scheduler_->observe(ResultView(trial, *trial.result_at(trial.generation(), report->iteration)),
                        report->decision);
  } else if (!was_held) {
    inform_scheduler(fact);
  }
  if (watcher_) watcher_(*state_, fact, is_first_report);
}

// There are trials already only if the constraints have changed, or if the search's own settings
// replace those that a repair made up.
void Ledger::start_scheduler() {
  scheduler_ = make_scheduler(settings().scheduler, settings().random("scheduler"));
  for (const Trial& trial : state_->trials()) {
    scheduler_->add(trial.index);
    for (const TrialResult& result : trial.history) {
      scheduler_->observe(ResultView(trial, result), Decision::kContinue);
    }
    if (trial.ended() || trial.stop_iteration || trial.extended_to) scheduler_->remove(trial.index);
  }
}

void Ledger::inform_scheduler(const Fact& fact) {
  using enum ResumeKind;
  Scheduler& scheduler = *scheduler_;
  std::visit(
      Overloaded{[&](const fact::Created& created) { scheduler.add(created.trial); },
                 [&](const fact::Reopened& reopened) {
                   if (!state_->trial(reopened.trial).extended_to) scheduler.add(reopened.trial);
                 },
                 [&](const fact::Cloned& cloned) {
                   if (!state_->trial(cloned.trial).extended_to) scheduler.add(cloned.trial);
                   scheduler.resume(cloned.trial, cloned.donor ? kAsClone : kAsItWas);
                 },
                 [&](const fact::Resumed& resumed) { scheduler.resume(resumed.trial, kAsItWas); },
                 [&](const fact::Chosen& chosen) { scheduler.resume(chosen.trial, kAsItWas); },
                 [&](const fact::Advanced& advanced) { scheduler.advance(advanced.group); },
                 [&](const fact::Reported& report) {
                   if (report.decision == Decision::kStop) scheduler.remove(report.trial);
                 },
                 [&](const fact::Failed& failed) {
                   if (!failed.retry) scheduler.remove(failed.trial);
                 },
                 [&](const fact::Finished& finished) { scheduler.remove(finished.trial); },
                 [&](const fact::Stopped& stopped) { scheduler.remove(stopped.trial); },
                 [&](const fact::Extended& extended) { scheduler.remove(extended.trial); },
                 [](const auto& /*other*/) {}},
      fact);
}

void Ledger::record_command(const std::string& id, const std::function<Value()>& act) {
  const std::size_t first = effects_.facts.size();
  fact::Commanded commanded{id, act()};
  for (Fact& fact : std::span(effects_.facts).subspan(first)) {
    commanded.facts.list().push_back(encode_fact(std::move(fact)));
  }
  effects_.facts.resize(first);
  record(std::move(commanded));
}

void Ledger::record(Fact fact) {
  replay(fact);
  effects_.facts.push_back(std::move(fact));
}

void Ledger::notify_once(const std::string& topic, std::string notice) {
  if (topics_.insert(topic).second) notify(std::move(notice));
}

void Ledger::warn(const Warning& warning) {
  if (std::optional<std::string> shown = silenced_.text_of(warning)) {
    notify_once("warning " + warning.topic(), std::move(*shown));
  }
}

}  // namespace waypost
