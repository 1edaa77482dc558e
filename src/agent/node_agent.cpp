#include "agent/node_agent.h"

#include <algorithm>

#include "base/clock.h"
#include "fs/files.h"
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

// As under torchrun, ranks with a device each see them all, and pick theirs by LOCAL_RANK.
WorkerKind kind_of(const Grant& grant, const NodeRanks& node_ranks, std::size_t rank) {
  std::vector<std::string> gpus = node_ranks.gpus;
  const std::size_t each = gpus.size() / node_ranks.ranks;
  if (each != 1 || std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    const auto own =
        std::span(node_ranks.gpus).subspan((rank - node_ranks.first_rank) * each, each);
    gpus.assign(own.begin(), own.end());
  }
  return {grant.resources.threads(), device_list(gpus), rank, grant.ranks};
}

}  // namespace

NodeAgent::NodeAgent(Poller& poller, Console& console, DiskFullMonitor& disk_monitor,
                     const ExperimentDirectory& directory, Store& store,
                     const AgentSettings& settings, Options options)
    : disk_monitor_(disk_monitor),
      directory_(directory),
      limits_(settings.time_limits),
      reuse_(settings.reuse),
      store_(poller, store, settings.max_snapshot_bytes.value_or(BufferPool::default_cap())),
      workers_(poller, console, std::move(options.program), device_list(options.gpus), reuse_) {}

std::set<std::size_t> NodeAgent::tick(double steady_time, bool stalled) {
  workers_.note_slow_load(steady_time);
  std::set<std::size_t> waiting;
  if (!limits_.trial_s && !limits_.rank_s) return waiting;
  // The loop runs over a copy, since a kill may end a session at once.
  for (const auto& [trial, session] : std::vector(sessions_.begin(), sessions_.end())) {
    if (session->waits_for_buffer()) waiting.insert(trial);
    // Ranks that have started are timed by their group.
    const std::optional<std::size_t> starting = session->starting_worker();
    if (limits_.trial_s && (starting || !session->has_peers())) {
      const bool is_importing = starting && workers_.may_be_importing(*starting, steady_time);
      session->enforce_timeout(steady_time, *limits_.trial_s, stalled || is_importing);
    }
  }
  return waiting;
}

std::string NodeAgent::path_of(const command::Restore& restore) const {
  return join_path(directory_.trial_path(restore.directory),
                   restore.name.empty() ? checkpoint_name(restore.checkpoint) : restore.name);
}

void NodeAgent::prepare(const command::StartTrial& start, const std::function<void()>& fetch_files,
                        const Prepared& done) {
  if (!start.restore && !fetch_files) {
    done(std::nullopt, {});
    return;
  }
  const std::string path = start.restore ? path_of(*start.restore) : "";
  if (start.restore) {
    // The lease stops the bucket's cache from evicting the checkpoint while the trial may read it.
    if (directory_.bucket() != nullptr) {
      restore_leases_[start.trial] = {std::make_unique<Lease>(directory_.fs(), path),
                                      store_.newest_handle()};
    }
    if (auto [snapshots, cursor] = store_.find_kept(*start.restore);
        !snapshots.empty() && start.from_memory) {
      done(std::nullopt, {std::move(snapshots), std::move(cursor)});
      return;
    }
  }
  preparing_.insert(start.trial);
  store_.run(
      [this, fetch_files, path, threads = start.grant.resources.threads() * start.grant.ranks] {
        if (fetch_files) fetch_files();
        if (!path.empty()) store_.store().verify(path, threads);
      },
      [this, trial = start.trial, done](const std::optional<Error>& error) {
        if (preparing_.erase(trial) == 0) {
          done(event::WorkerEnded{.trial = trial, .killed = true}, {});
        } else if (!error) {
          done(std::nullopt, {});
        } else if (error->kind() == ErrorKind::kDamaged) {
          done(event::RestoreFailed{trial, error->what()}, {});
        } else {
          done(event::WorkerEnded{trial, engine_failure(*error)}, {});
        }
      });
}

Value NodeAgent::start_message(const command::StartTrial& start, const NodeRanks& node_ranks,
                               std::size_t rank, const WorkerKind& kind) const {
  const auto for_rank = [rank](std::uint32_t seed) {
    return rank == 0 ? seed : Random(seed).fork(rank).seed32();
  };
  Value message =
      Value::Map{{"op", "start"},
                 {"trial", start.id},
                 {"number", start.trial},
                 {"name", start.name},
                 {"config", start.config},
                 {"seed", for_rank(start.seed)},
                 {"resources", start.grant.resources.to_value()},
                 {"threads", kind.threads},
                 {"gpus", kind.gpus},
                 {"gpu_variables", gpu_variables(workers_.vendor(), kind.gpus)},
                 {"experiment", directory_.path()},
                 {"directory", directory_.trial_path(start.directory)},
                 {"checkpoint", start.restore ? Value(path_of(*start.restore)) : Value()},
                 {"reuse", reuse_ != Reuse::kNone}};
  if (limits_.rank_s) {
    message.set("rank", rank);
    message.set("ranks", start.grant.ranks);
  }
  if (!node_ranks.node.is_null()) message.set("node", node_ranks.node);
  if (start.rescale_count > 0) message.set("rescale_count", start.rescale_count);
  if (start.training_seed) message.set("training_seed", for_rank(*start.training_seed));
  if (start.config_changed) message.set("config_changed", true);
  if (start.extended_to) message.set("extended_to", start.extended_to);
  return message;
}

std::vector<std::shared_ptr<TrialSession>> NodeAgent::launch(const command::StartTrial& start,
                                                             const NodeRanks& node_ranks,
                                                             const ResumeSnapshot& from,
                                                             RankListener& listener) {
  Value::List buffers;
  for (const BufferHold& each : from.snapshots) {
    buffers.emplace_back(Value::Map{{"id", each->id}, {"bytes", each->memory.bytes().size()}});
  }
  std::vector<std::shared_ptr<TrialSession>> sessions;
  for (std::size_t rank = node_ranks.first_rank; rank < node_ranks.first_rank + node_ranks.ranks;
       ++rank) {
    const WorkerKind kind = kind_of(start.grant, node_ranks, rank);
    WorkerProcess& worker = workers_.acquire(kind);
    TrialSession::Setup setup{
        .trial = start.trial,
        .rank = rank,
        .has_peers = start.grant.ranks > 1,
        .start = start_message(start, node_ranks, rank, kind),
        .snapshots = from.snapshots,
        .staging_area = join_path(directory_.path(), kStagingName),
        .reuse = reuse_ != Reuse::kNone,
        .kill_worker = [this, id = worker.id()] { workers_.kill(id); },
        .advice_on = [this](std::string_view failure) { return workers_.advice_on(failure); },
        .disk_monitor = &disk_monitor_};
    if (!buffers.empty()) {
      setup.start.set("snapshot", Value::Map{{"buffers", buffers},
                                             {"cursor", from.cursor},
                                             {"written", !start.restore->name.empty()}});
    }
    sessions.push_back(std::make_shared<TrialSession>(std::move(setup), listener, worker, store_));
    sessions_.emplace(start.trial, sessions.back());
  }
  return sessions;
}

void NodeAgent::forget(std::size_t trial) {
  sessions_.erase(trial);
  restore_leases_.erase(trial);
}

void NodeAgent::write(command::WriteCheckpoint command, const EventSink& done) {
  store_.commit(
      command.handle, directory_.trial_path(command.directory), command.checkpoint,
      std::move(command.about),
      [this, done, trial = command.trial, handle = command.handle, began = system_clock().steady()](
          const Commit& commit, const std::optional<Error>& error) {
        if (error) {
          done(event::WriteFailed{trial, error->what()});
          return;
        }
        // With a checkpoint of its own, the attempt is done with the one it resumed from.
        if (const auto held = restore_leases_.find(trial);
            held != restore_leases_.end() && handle > held->second.earlier_handle) {
          restore_leases_.erase(held);
        }
        const double seconds = system_clock().steady() - began;
        done(event::Written{trial, commit.name, commit.footprint, seconds});
      });
}

}  // namespace waypost
