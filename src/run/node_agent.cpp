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
      emit_([this, sink = std::move(emit)](Event event) {
        // With a checkpoint of its own, the trial is done with the one that it resumed from.
        if (std::holds_alternative<event::WorkerEnded>(event) ||
            std::holds_alternative<event::Written>(event)) {
          resume_points_.erase(std::visit([](const auto& any) { return any.trial; }, event));
        }
        sink(std::move(event));
      }),
      store_(poller, store, options_.snapshot_cap),
      workers_(poller, console, std::move(options_.program), device_list(options_.gpus),
               options_.reuse) {}

void NodeAgent::execute(Command command) {
  ended_groups_.clear();
  std::visit([this](auto& any) { carry_out(std::move(any)); }, command);
}

void NodeAgent::tick(double steady_time) {
  // Trials are not to blame for a time in which this process did not listen.
  const bool was_away = steady_time - std::exchange(ticked_at_, steady_time) > 1;
  if (!options_.trial_timeout_s && !options_.rank_timeout_s) return;
  std::vector<TrialGroup*> groups;
  groups.reserve(groups_.size());
  for (const auto& [trial, group] : groups_) groups.push_back(group.get());
  const TrialGroup::Limits limits{options_.trial_timeout_s, options_.rank_timeout_s.value_or(0)};
  for (TrialGroup* group : groups) group->tick(steady_time, limits, was_away);
}

std::string NodeAgent::path_of(const command::Restore& restore) const {
  return join_path(directory_.trial_path(restore.directory),
                   restore.name.empty() ? checkpoint_name(restore.checkpoint) : restore.name);
}

void NodeAgent::carry_out(command::StartTrial start) {
  if (!start.restore) {
    begin_attempt(start);
    return;
  }
  // The cache must not drop it while the trial may read it.
  if (directory_.bucket() != nullptr) {
    resume_points_[start.trial] = std::make_unique<Lease>(directory_.fs(), path_of(*start.restore));
  }
  if (auto [snapshots, cursor] = store_.kept(*start.restore);
      !snapshots.empty() && start.from_memory) {
    begin_attempt(start, snapshots, cursor);
    return;
  }
  verifying_.insert(start.trial);
  const std::string path = path_of(*start.restore);
  const std::size_t threads = start.grant.resources.threads() * start.grant.ranks;
  store_.run([this, path, threads] { store_.store().verify(path, threads); },
             [this, start = std::move(start)](const std::optional<Error>& error) {
               if (verifying_.erase(start.trial) == 0) {
                 emit_(event::WorkerEnded{.trial = start.trial, .killed = true});
               } else if (!error) {
                 begin_attempt(start);
               } else if (error->kind() == ErrorKind::kDamaged) {
                 emit_(event::RestoreFailed{start.trial, error->what()});
               } else {
                 emit_(event::WorkerEnded{start.trial, engine_failure(*error)});
               }
             });
}

// As under torchrun, ranks with a device each see them all, and pick theirs by LOCAL_RANK.
WorkerKind NodeAgent::kind_of(const Grant& grant, std::size_t rank) const {
  std::vector<std::string> gpus;
  gpus.reserve(grant.gpus.size());
  for (const std::size_t gpu : grant.gpus) gpus.push_back(options_.gpus.at(gpu));
  const std::size_t each = gpus.size() / grant.ranks;
  if (each != 1 || std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    const auto own = std::span(gpus).subspan(rank * each, each);
    gpus = std::vector(own.begin(), own.end());
  }
  return {grant.resources.threads(), device_list(gpus), rank, grant.ranks};
}

Value NodeAgent::start_message(const command::StartTrial& start, std::size_t rank,
                               const WorkerKind& kind) const {
  Value message =
      Value::Map{{"op", "start"},
                 {"trial", start.id},
                 {"name", start.name},
                 {"config", start.config},
                 {"seed", rank == 0 ? start.seed : Random(start.seed).fork(rank).seed32()},
                 {"resources", start.grant.resources.to_value()},
                 {"threads", kind.threads},
                 {"gpus", kind.gpus},
                 {"experiment", directory_.path()},
                 {"directory", directory_.trial_path(start.directory)},
                 {"checkpoint", start.restore ? Value(path_of(*start.restore)) : Value()},
                 {"reuse", options_.reuse != Reuse::kNone}};
  if (options_.rank_timeout_s) {
    message.set("rank", rank);
    message.set("ranks", start.grant.ranks);
  }
  if (start.rescale_count > 0) message.set("rescale_count", start.rescale_count);
  if (start.config_changed) message.set("config_changed", true);
  if (start.extended_to) message.set("extended_to", start.extended_to);
  return message;
}

void NodeAgent::begin_attempt(const command::StartTrial& start,
                              const std::vector<BufferHold>& snapshots, const Value& cursor) {
  const auto emit = [this](Event event) {
    // A group ends in one of its own methods, so it is destroyed a little later.
    if (const auto* ended = std::get_if<event::WorkerEnded>(&event)) {
      ended_groups_.push_back(std::move(groups_.extract(ended->trial).mapped()));
    }
    emit_(std::move(event));
  };
  const std::size_t ranks = start.grant.ranks;
  TrialGroup& group =
      *(groups_[start.trial] = std::make_unique<TrialGroup>(start.trial, ranks, store_, emit));
  Value::List buffers;
  for (const BufferHold& each : snapshots) {
    buffers.emplace_back(Value::Map{{"id", each->id}, {"bytes", each->memory.bytes().size()}});
  }
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const WorkerKind kind = kind_of(start.grant, rank);
    WorkerProcess& worker = workers_.acquire(kind);
    TrialSession::Setup setup{.trial = start.trial,
                              .rank = rank,
                              .has_peers = ranks > 1,
                              .start = start_message(start, rank, kind),
                              .snapshots = snapshots,
                              .staging_area = join_path(directory_.path(), kStagingName),
                              .reuse = options_.reuse != Reuse::kNone,
                              .kill_worker = [this, id = worker.id()] { workers_.kill(id); },
                              .room = &room_};
    if (!buffers.empty()) {
      setup.start.set("snapshot", Value::Map{{"buffers", buffers},
                                             {"cursor", cursor},
                                             {"written", !start.restore->name.empty()}});
    }
    LogOptions logs = options_.logs;
    for (std::string& name : logs.names) name += rank > 0 ? text(".rank{}", rank) : "";
    group.add(
        std::move(setup), worker,
        TrialLog(directory_.fs(), console_, std::move(logs), directory_.trial_path(start.directory),
                 rank > 0 ? text("{} rank {}", start.name, rank) : start.name));
  }
}

void NodeAgent::carry_out(const command::Reply& reply) {
  const auto group = groups_.find(reply.trial);
  if (group != groups_.end()) group->second->reply(reply);
}

void NodeAgent::carry_out(const command::KillTrial& kill) {
  verifying_.erase(kill.trial);
  const auto group = groups_.find(kill.trial);
  if (group != groups_.end()) group->second->kill();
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
