#include "experiment/inbox.h"

#include <algorithm>

#include "base/json.h"
#include "experiment/disk_reserve.h"
#include "experiment/owned_experiment.h"
#include "fs/files.h"
#include "os/machine.h"

namespace waypost {
namespace {

constexpr std::string_view kCommandSuffix = ".command";
constexpr std::string_view kAnswerSuffix = ".answer";
constexpr std::uint64_t kMaxCommandBytes = 32U << 20U;
constexpr std::uint64_t kMaxAnswerBytes = 1U << 30U;
constexpr double kPollSeconds = 0.01;
constexpr double kBucketPollSeconds = 0.25;
constexpr double kQuietWaitSeconds = 5;

std::string inbox_file(const ExperimentDirectory& directory, const std::string& id,
                       std::string_view suffix) {
  return join_path(directory.inbox_path(), text("{}{}", id, suffix));
}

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

// Interrupts a claim once another process has answered the command.
struct Answered {};

}  // namespace

void serve_inbox(const ExperimentDirectory& directory, Controller& controller, Now now,
                 const std::function<void()>& make_durable) {
  FileSystem& fs = directory.records();
  for (const std::string& name : fs.list(directory.inbox_path())) {
    if (!name.ends_with(kCommandSuffix)) continue;
    const std::string id = name.substr(0, name.size() - kCommandSuffix.size());
    const std::string path = inbox_file(directory, id, kCommandSuffix);
    Value reply;
    const std::optional<Error> refusal = error_of([&] {
      const std::optional<std::string> json = read_file(fs, path, kMaxCommandBytes);
      if (json) reply.set("answer", controller.apply_command(id, parse_json(*json), now));
    });
    if (refusal) reply.set("refusal", refusal->what());
    if (reply.is_null()) continue;  // Its sender has taken it back.
    make_durable();
    replace_file(fs, inbox_file(directory, id, kAnswerSuffix), to_json(reply), Durability::kCached);
    fs.remove(path);
  }
}

bool has_commands(const ExperimentDirectory& directory) {
  return std::ranges::any_of(
      directory.fs().list(directory.inbox_path()),
      [](const std::string& name) { return name.ends_with(kCommandSuffix); });
}

Value send_command(const ExperimentDirectory& experiment, const Value& command,
                   const std::function<void(const std::string& reason)>& on_wait) {
  const DiskReserve reserve(experiment.fs(), experiment.path());
  RetryOnFullFileSystem spending = reserve.spent_when_full(
      "A command needs a few kilobytes. It is safe to delete by hand a checkpoint that `waypost gc "
      "--dry-run` lists.");
  const ExperimentDirectory directory = experiment.seen_through(spending);
  FileSystem& fs = directory.records();
  Clock& clock = system_clock();
  // Names sort by age, so commands are applied in the order in which they were sent.
  const std::string id = text("{:.6f}-{:016x}", clock.wall(), fresh_entropy());
  const std::string sent = inbox_file(directory, id, kCommandSuffix);
  const std::string answered = inbox_file(directory, id, kAnswerSuffix);
  fs.make_directory(directory.inbox_path());
  replace_file(fs, sent, to_json(command), Durability::kCached);

  const double since = clock.steady();
  const auto while_claiming = [&](const std::string& reason) {
    if (exists(fs, answered)) throw Answered();  // NOLINT(bugprone-std-exception-baseclass)
    on_wait(clock.steady() - since > kQuietWaitSeconds ? reason : "");
  };
  try {
    while (!exists(fs, answered)) {
      try {
        serve_inbox_as_owner(directory, {.on_wait = while_claiming, .is_brief = true}, reserve,
                             on_wait);
        if (!exists(fs, answered)) fail(ErrorKind::kStorage, "The command {} has vanished.", sent);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kBusy) throw;
        while_claiming(text("The process that runs {} has not answered yet.", directory.path()));
        clock.sleep(directory.bucket() != nullptr ? kBucketPollSeconds : kPollSeconds);
      }
    }
  } catch (const Answered&) {  // NOLINT(bugprone-empty-catch): its owner is on another host.
  } catch (...) {
    fs.remove(sent);
    throw;
  }
  Value reply = parse_json(read_file(fs, answered, kMaxAnswerBytes).value_or(""));
  fs.remove(answered);
  if (!reply["refusal"].is_null()) throw Error(ErrorKind::kInvalid, reply["refusal"].string());
  return reply.take("answer");
}

}  // namespace waypost
