#include "run/node_agent.h"

#include <algorithm>

#include "base/clock.h"
#include "base/files.h"
#include "store/restore.h"
#include "store/staging.h"

namespace waypost {
namespace {

// Fake GPUs share the real ones, and CUDA rejects a list that names a device twice.
std::string device_list(std::vector<std::string> names) {
  std::set<std::string> seen;
  std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
  return join(names, ",");
}

std::string error_text(const Value& error) {
  if (!error["traceback"].is_null()) return error["traceback"].string();
  const std::string output = error["output"].is_null() ? "" : error["output"].string() + "\n";
  return text("{}{}: {}\n", output, error.at("type").string(), error.at("message").string());
}

}  // namespace

NodeAgent::NodeAgent(Poller& poller, Console& console, RoomWatch& room,
                     const ExperimentDirectory& directory, Store& store, AgentOptions options,
                     EventSink emit)
    : console_(console),
      room_(room),
      directory_(directory),
      options_(std::move(options)),
      emit_(std::move(emit)),
      store_(poller, store, options_.snapshot_cap),
      workers_(poller, console, std::move(options_.program), device_list(options_.gpus),
               options_.reuse) {}

void NodeAgent::execute(Command command) {
  ended_sessions_.clear();
  std::visit([this](auto& any) { carry_out(std::move(any)); }, command);
}

void NodeAgent::tick(double steady_time) {
  // Trials are not to blame for a time in which this process did not listen.
  const bool was_away = steady_time - std::exchange(ticked_at_, steady_time) > 1;
  if (!options_.trial_timeout_s) return;
  std::vector<TrialSession*> sessions;
  sessions.reserve(sessions_.size());
  for (const auto& [trial, session] : sessions_) sessions.push_back(session.get());
  for (TrialSession* session : sessions) {
    session->enforce_timeout(steady_time, *options_.trial_timeout_s, was_away);
  }
}

std::string NodeAgent::path_of(const command::Restore& restore) const {
  return join_path(directory_.trial_path(restore.directory),
                   restore.name.empty() ? checkpoint_name(restore.checkpoint) : restore.name);
}

void NodeAgent::carry_out(command::StartTrial start) {
  if (!start.restore) {
    begin_session(start);
    return;
  }
  if (auto [snapshot, cursor] = store_.kept(*start.restore); snapshot && start.from_memory) {
    begin_session(start, std::move(snapshot), cursor);
    return;
  }
  verifying_.insert(start.trial);
  const std::string path = path_of(*start.restore);
  const std::size_t threads = start.grant.resources.threads();
  store_.run([this, path, threads] { verify_checkpoint(directory_.fs(), path, threads); },
             [this, start = std::move(start)](const std::optional<Error>& error) {
               if (verifying_.erase(start.trial) == 0) {
                 emit_(event::WorkerEnded{.trial = start.trial, .killed = true});
               } else if (!error) {
                 begin_session(start);
               } else if (error->kind() == ErrorKind::kDamaged) {
                 emit_(event::RestoreFailed{start.trial, error->what()});
               } else {
                 emit_(event::WorkerEnded{start.trial, engine_failure(*error)});
               }
             });
}

void NodeAgent::begin_session(const command::StartTrial& start, BufferHold snapshot,
                              const Value& cursor) {
  const std::string path = directory_.trial_path(start.directory);
  std::vector<std::string> gpus;
  gpus.reserve(start.grant.gpus.size());
  for (const std::size_t gpu : start.grant.gpus) gpus.push_back(options_.gpus.at(gpu));
  const WorkerKind kind{start.grant.resources.threads(), device_list(gpus)};
  WorkerProcess& worker = workers_.acquire(kind);

  TrialSession::Setup setup{
      .trial = start.trial,
      .start = Value::Map{{"op", "start"},
                          {"trial", start.id},
                          {"name", start.name},
                          {"config", start.config},
                          {"seed", start.seed},
                          {"resources", start.grant.resources.to_value()},
                          {"threads", kind.threads},
                          {"gpus", kind.gpus},
                          {"experiment", directory_.path()},
                          {"directory", path},
                          {"checkpoint", start.restore ? Value(path_of(*start.restore)) : Value()},
                          {"reuse", options_.reuse != Reuse::kNone}},
      .snapshot = std::move(snapshot),
      .staging_area = join_path(directory_.path(), kStagingName),
      .reuse = options_.reuse != Reuse::kNone,
      .emit =
          [this](Event event) {
            // A session ends in one of its own methods, so it is destroyed a little later.
            if (const auto* ended = std::get_if<event::WorkerEnded>(&event)) {
              ended_sessions_.push_back(std::move(sessions_.extract(ended->trial).mapped()));
            }
            emit_(std::move(event));
          },
      .kill_worker = [this, id = worker.id()] { workers_.kill(id); },
      .room = &room_};
  if (setup.snapshot) {
    setup.start.set("snapshot", Value::Map{{"id", setup.snapshot->id},
                                           {"bytes", setup.snapshot->memory.bytes().size()},
                                           {"cursor", cursor},
                                           {"written", !start.restore->name.empty()}});
  }
  if (start.config_changed) setup.start.set("config_changed", true);
  if (start.extended_to) setup.start.set("extended_to", start.extended_to);
  sessions_[start.trial] = std::make_unique<TrialSession>(
      std::move(setup), worker, store_,
      TrialLog(directory_.fs(), console_, options_.logs, path, start.name));
}

void NodeAgent::carry_out(const command::Reply& reply) {
  const auto session = sessions_.find(reply.trial);
  if (session != sessions_.end()) session->second->reply(reply);
}

void NodeAgent::carry_out(const command::KillTrial& kill) {
  verifying_.erase(kill.trial);
  const auto session = sessions_.find(kill.trial);
  if (session != sessions_.end()) session->second->kill();
}

void NodeAgent::carry_out(command::WriteCheckpoint write) {
  store_.commit(write.draft, directory_.trial_path(write.directory), write.checkpoint,
                std::move(write.about),
                [this, trial = write.trial, began = system_clock().steady()](
                    const Commit& commit, const std::optional<Error>& error) {
                  if (error) {
                    emit_(event::WriteFailed{trial, error->what()});
                  } else {
                    const double seconds = system_clock().steady() - began;
                    emit_(event::Written{trial, commit.name, commit.footprint, seconds});
                  }
                });
}

void NodeAgent::carry_out(const command::DiscardDraft& discard) { store_.discard(discard.draft); }

void NodeAgent::carry_out(const command::DeleteCheckpoint& deletion) {
  store_.remove(join_path(directory_.trial_path(deletion.directory), deletion.name),
                complain_on_error("An old checkpoint stays until the next resume."));
}

void NodeAgent::carry_out(const command::RecordError& record) {
  store_.run(
      [this, record] {
        const std::string path = directory_.trial_path(record.directory);
        directory_.fs().make_directory(path);
        directory_.fs()
            .open_to_append(join_path(path, "error.txt"))
            ->append(error_text(record.error));
      },
      complain_on_error("A trial's error is only in the journal."));
}

BackgroundStore::Done NodeAgent::complain_on_error(std::string context) {
  return [this, context = std::move(context)](const std::optional<Error>& error) {
    if (error) console_.notice(text("{} {}", context, error->what()));
  };
}

}  // namespace waypost
