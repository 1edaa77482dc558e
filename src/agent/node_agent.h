#pragma once

#include "agent/trial_session.h"
#include "agent/worker_pool.h"
#include "experiment/experiment_directory.h"
#include "store/leases.h"

namespace waypost {

// The ranks of an attempt that run on one machine.
struct NodeRanks {
  std::size_t first_rank = 0;
  std::size_t ranks = 1;
  // The device names of all these ranks, in rank order.
  std::vector<std::string> gpus;
  // The "node" field of the "start" message. It is null unless the trial spans nodes.
  Value node;
};

// Runs attempts on one machine. It owns that machine's workers, snapshot memory and store writes.
// The local executor or an AgentServer owns it, and everything that the constructor takes by
// reference must outlive it. Use it only on the poller's thread.
class NodeAgent {
 public:
  struct Options {
    TemplateProgram program;
    std::vector<std::string> gpus;  // Every device that a trial may be given.
  };
  // The checkpoint that an attempt resumes from, if that is still in memory.
  struct ResumeSnapshot {
    std::vector<BufferHold> snapshots;  // One for each rank, or none.
    Value cursor;
  };
  // If the attempt cannot begin, `failure` is the event that ends it.
  using Prepared = std::function<void(std::optional<Event> failure, const ResumeSnapshot&)>;

  NodeAgent(Poller& poller, Console& console, DiskFullMonitor& disk_monitor,
            const ExperimentDirectory& directory, Store& store, const AgentSettings& settings,
            Options options);

  // Verifies the checkpoint that the attempt resumes from, unless that is in memory. `fetch_files`
  // may be empty, and runs before the verification, on a background thread.
  void prepare(const command::StartTrial& start, const std::function<void()>& fetch_files,
               const Prepared& done);
  // Makes an attempt that is still being prepared end as killed.
  void cancel(std::size_t trial) { preparing_.erase(trial); }
  // Gives each rank a worker, and returns the ranks' sessions in order.
  std::vector<std::shared_ptr<TrialSession>> launch(const command::StartTrial& start,
                                                    const NodeRanks& node_ranks,
                                                    const ResumeSnapshot& from,
                                                    RankListener& listener);
  // Releases the trial's sessions and lease. Call it once the attempt has ended.
  void forget(std::size_t trial);
  // Commits a pending checkpoint. `done` receives Written or WriteFailed.
  void write(command::WriteCheckpoint command, const EventSink& done);
  // Fails silent trials that have one rank, and silent ranks that are still starting. Returns the
  // trials that are waiting for snapshot memory.
  std::set<std::size_t> tick(double steady_time, bool stalled);

  BackgroundStore& store() { return store_; }
  bool idle() const { return store_.idle(); }
  WorkerPool& workers() { return workers_; }
  const WorkerPool& workers() const { return workers_; }
  std::string path_of(const command::Restore& restore) const;

 private:
  struct RestoreLease {
    std::unique_ptr<Lease> lease;
    std::uint64_t earlier_handle = 0;  // The handles up to this one belong to earlier attempts.
  };

  Value start_message(const command::StartTrial& start, const NodeRanks& node_ranks,
                      std::size_t rank, const WorkerKind& kind) const;

  DiskFullMonitor& disk_monitor_;
  const ExperimentDirectory& directory_;
  TimeLimits limits_;
  Reuse reuse_;
  BackgroundStore store_;
  std::multimap<std::size_t, std::shared_ptr<TrialSession>> sessions_;
  std::set<std::size_t> preparing_;
  std::map<std::size_t, RestoreLease> restore_leases_;
  WorkerPool workers_;
};

}  // namespace waypost
