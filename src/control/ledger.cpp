#include "control/ledger.h"

#include "control/result_view.h"

namespace waypost {

std::unique_ptr<Scheduler> make_scheduler(const Settings& settings) {
  const Value& source = settings.source;
  return make_scheduler(source.at("scheduler"), source["metric"], source["mode"],
                        settings.random("scheduler"));
}

void Ledger::replay(const Fact& fact) {
  const auto* report = std::get_if<fact::Reported>(&fact);
  const bool is_news =
      report != nullptr && state_->trial(report->trial).is_unjudged(report->iteration);
  state_->apply(fact);
  if (!scheduler_) scheduler_ = make_scheduler(settings());
  if (!is_news) return;
  const Trial& trial = state_->trial(report->trial);
  scheduler_->observe(ResultView(trial, trial.history[report->iteration - 1]));
}

void Ledger::record(Fact fact) {
  replay(fact);
  effects_.facts.push_back(std::move(fact));
}

void Ledger::notify_once(const std::string& topic, std::string notice) {
  if (topics_.insert(topic).second) notify(std::move(notice));
}

}  // namespace waypost
