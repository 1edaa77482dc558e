#include "control/opening.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "search/space.h"
#include "state/changed_inputs.h"
#include "state/reconcile_settings.h"
#include "state/result_view.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxNamedChanges = 12;

std::string earlier_trials(std::size_t count) {
  return text("{} earlier trial{}", count, count == 1 ? "" : "s");
}

void warn_of_changed_inputs(Ledger& ledger, const Settings& earlier) {
  std::vector<std::string> changes = changed_inputs(earlier, ledger.settings());
  if (changes.empty()) return;
  if (const std::size_t count = changes.size(); count > kMaxNamedChanges) {
    changes.resize(kMaxNamedChanges);
    changes.push_back(text("and {} more", count - kMaxNamedChanges));
  }
  ledger.warn({.kind = "changed",
               .message = text("The trainable's data or code has changed since this experiment "
                               "last ran: {}. Earlier results stay, and are ranked with the new "
                               "ones. To keep them apart, give this search another name.",
                               join(changes, "; "))});
}

void warn_of_failed_trials(Ledger& ledger, const std::string& location) {
  const std::size_t failed = ledger.state().count(TrialStatus::kError);
  if (failed == 0) return;
  ledger.warn({.kind = "failed",
               .message = text("{} failed, and a resume does not retry that by itself. Run "
                               "`waypost retry {}` and then this search again, or pass "
                               "resume_errored=True to Tuner.restore.",
                               earlier_trials(failed), location)});
}

// Finds the changed settings that do less than they seem to, because of what has already run.
class LateSettings {
 public:
  LateSettings(Ledger& ledger, const Settings& earlier, const std::string& location)
      : ledger_(ledger), state_(ledger.state()), earlier_(earlier), location_(location) {}

  void warn() {
    if (differs("num_samples")) check_num_samples();
    if (differs("stop")) check_stop();
    if (differs("resources")) check_resources();
    if (differs("restore") ||
        (differs("restore_digest") && !earlier_.stored["restore_digest"].is_null()))
      check_restore();
  }

 private:
  bool differs(std::string_view key) const {
    return !is_same_setting(earlier_.stored[key], state_.settings().stored[key]);
  }

  void say(std::string setting, std::string message) {
    ledger_.warn({.kind = "late", .subject = std::move(setting), .message = std::move(message)});
  }

  void check_num_samples() {
    const std::size_t wanted = state_.settings().num_samples.value_or(SIZE_MAX);
    const std::size_t points = std::max<std::size_t>(1, Space(state_.space()).grid_points());
    const std::optional<std::size_t> extended = state_.amendments().num_samples;
    const bool is_lower = wanted < earlier_.num_samples.value_or(SIZE_MAX);
    if (extended > wanted) {
      say("num_samples", text("num_samples={} has no effect, since the search was extended to {}. "
                              "To end it sooner, run `waypost stop {}`.",
                              wanted, *extended, location_));
    } else if (is_lower && wanted < state_.sampled() / points) {
      say("num_samples", text("num_samples={} does not remove any of the {}. To end those that "
                              "are unfinished, run `waypost stop {}`.",
                              wanted, earlier_trials(state_.sampled()), location_));
    } else if (!is_lower && state_.amendments().admitting == Value(false)) {
      say("num_samples", text("num_samples is higher, but no new trial starts, since the search "
                              "was stopped or paused by hand. Run `waypost resume {}`.",
                              location_));
    }
  }

  void check_stop() {
    const auto cut_short = std::ranges::count_if(state_.trials(), [&](const Trial& trial) {
      if (trial.status != TrialStatus::kTerminated || trial.history.empty()) return false;
      const ResultView view(trial, trial.history.back());
      return earlier_.stop_rule.stops(view) && !state_.settings().stop_rule.stops(view);
    });
    if (cut_short == 0) return;
    say("stop",
        text("The new stop does not continue the {} that stop={} has ended. To train "
             "further, run `waypost extend {} TRIAL... --iterations N` and then this search "
             "again.",
             earlier_trials(static_cast<std::size_t>(cut_short)), preview(earlier_.stored["stop"]),
             location_));
  }

  void check_resources() {
    const auto own = std::ranges::count_if(state_.trials(), [](const Trial& trial) {
      return !trial.ended() && !trial.resources.is_null();
    });
    if (own == 0) return;
    say("resources", text("The new resources do not apply to the {} whose own were set by a retry "
                          "or a scheduler.",
                          earlier_trials(static_cast<std::size_t>(own))));
  }

  void check_restore() {
    const bool did_restore = earlier_.stored["restore"].is_true();
    const bool restores = state_.settings().stored["restore"].is_true();
    say("restore",
        text("{} To have all trials begin alike, give this search another name.",
             did_restore && restores
                 ? "restore= is another checkpoint than before, but trials keep beginning from "
                   "the experiment's copy of the first."
                 : text("Earlier trials began {} restore=, and new ones begin {} it.",
                        did_restore ? "from" : "without", restores ? "from" : "without")));
  }

  Ledger& ledger_;
  const ExperimentState& state_;
  const Settings& earlier_;
  const std::string& location_;
};

}  // namespace

Ledger record_opening(Ledger ledger, fact::Opened opened, const ResumeChoices& choices,
                      SilencedWarnings silenced) {
  using Errored = ResumeChoices::Errored;
  ledger.silence(std::move(silenced));
  const Settings earlier = ledger.settings();
  ledger.record(std::move(opened));
  if (ledger.state().trials().empty()) return ledger;
  for (const Trial& trial : ledger.state().trials()) {
    if (!trial.ended() && choices.unfinished == ResumeChoices::Unfinished::kEnd) {
      ledger.record(fact::Finished{trial.index});
    }
    if (trial.status == TrialStatus::kError && choices.errored != Errored::kLeave) {
      ledger.record(fact::Reopened{.trial = trial.index,
                                   .from_scratch = choices.errored == Errored::kRestart});
    }
  }
  warn_of_changed_inputs(ledger, earlier);
  LateSettings(ledger, earlier, choices.location).warn();
  warn_of_failed_trials(ledger, choices.location);
  return ledger;
}

}  // namespace waypost
