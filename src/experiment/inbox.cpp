#include "experiment/inbox.h"

#include "experiment/disk_reserve.h"
#include "experiment/owned_experiment.h"
#include "journal/inbox.h"
#include "os/machine.h"

namespace waypost {
namespace {

// Opens the experiment without running any trial.
void serve_inbox_as_owner(const ExperimentDirectory& directory, const ClaimOptions& options,
                          const DiskReserve& reserve,
                          const std::function<void(const std::string&)>& tell) {
  Console console;
  Clock& clock = system_clock();
  std::unique_ptr<Journal> journal = directory.claim(clock, options, IfExists::kResume, console);
  journal->keep_alive_in_background();
  OwnedExperiment experiment(directory, clock, std::move(journal));
  const Now now{clock.wall(), clock.steady()};
  const fact::Opened opened{now.wall, host_name(), host_address(),
                            experiment.state()->settings().stored};
  // The advice to retry failed trials is for a resume.
  Controller& controller = experiment.open(
      {.controller = {.opened = opened, .silenced = SilencedWarnings("failed")}}, now);
  const auto apply_effects = [&] {
    Effects effects = controller.take_effects();
    experiment.append(std::move(effects.facts));
    experiment.journal().make_durable();
    for (const std::string& notice : effects.notices) tell(notice);
    for (const Command& each : effects.commands) {
      experiment.delete_checkpoint(std::get<command::DeleteCheckpoint>(each));
    }
  };
  serve_inbox(directory, controller, now, apply_effects);
  controller.close(now);
  apply_effects();
  if (directory.bucket() == nullptr) reserve.fill(*experiment.state());
}

}  // namespace

void serve_inbox(const ExperimentDirectory& directory, Controller& controller, Now now,
                 const std::function<void()>& make_durable) {
  const auto apply = [&](const std::string& id, const Value& command) {
    return controller.apply_command(id, command, now);
  };
  Inbox(directory.records(), directory.inbox_path()).serve(apply, make_durable);
}

bool has_commands(const ExperimentDirectory& directory) {
  return Inbox(directory.fs(), directory.inbox_path()).has_commands();
}

Value send_command(const ExperimentDirectory& experiment, const Value& command,
                   const std::function<void(const std::string& reason)>& on_wait) {
  const DiskReserve reserve(experiment.fs(), experiment.path());
  RetryOnFullFileSystem spending = reserve.spent_when_full(
      "A command needs a few kilobytes. It is safe to delete by hand a checkpoint that `waypost gc "
      "--dry-run` lists.");
  const ExperimentDirectory directory = experiment.seen_through(spending);
  const auto serve = [&](const ClaimOptions& options) {
    serve_inbox_as_owner(directory, options, reserve, on_wait);
  };
  return Inbox(directory.records(), directory.inbox_path())
      .send(command, {.is_in_bucket = directory.bucket() != nullptr,
                      .serve_as_owner = serve,
                      .on_wait = on_wait});
}

}  // namespace waypost
