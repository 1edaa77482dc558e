#pragma once

#include "agent/trial_session.h"
#include "agent/worker_pool.h"
#include "experiment/experiment_directory.h"
#include "store/leases.h"

namespace waypost {

// The ranks of an attempt that run on one machine.
struct Seats {
  std::size_t first_rank = 0;
  std::size_t ranks = 1;
  std::vector<std::string> gpus;  // Device names, rank by rank.
  Value node;                     // For the "start" message. Null unless the trial spans nodes.
};

// Owns one machine's workers, snapshot memory and store writes.
class NodeAgent {
 public:
  struct Options {
    TemplateProgram program;
    std::vector<std::string> gpus;  // All that trials may be given.
  };
  // What an attempt begins from, if that is in memory.
  struct Resumption {
    std::vector<BufferHold> snapshots;  // Rank by rank.
    Value cursor;
  };
  // Gets the event that ends the attempt if it cannot begin.
  using Prepared = std::function<void(std::optional<Event> failure, const Resumption&)>;

  NodeAgent(Poller& poller, Console& console, DiskFullMonitor& disk_monitor,
            const ExperimentDirectory& directory, Store& store, const AgentSettings& settings,
            Options options);

  // Verifies the checkpoint that the attempt begins from. `chore` runs before that, off the loop.
  void prepare(const command::StartTrial& start, const std::function<void()>& chore,
               const Prepared& then);
  // If it is being prepared, it then ends as killed.
  void cancel(std::size_t trial) { preparing_.erase(trial); }
  std::vector<std::shared_ptr<TrialSession>> launch(const command::StartTrial& start,
                                                    const Seats& seats, const Resumption& from,
                                                    RankListener& listener);
  // Once its attempt has ended.
  void forget(std::size_t trial);
  // `done` gets Written or WriteFailed.
  void write(command::WriteCheckpoint order, const EventSink& done);
  // Fails one-rank trials that are silent. Gives the trials that are waiting for snapshot memory.
  std::set<std::size_t> tick(double steady_time, bool stalled);

  BackgroundStore& store() { return store_; }
  bool idle() const { return store_.idle(); }
  WorkerPool& workers() { return workers_; }
  const WorkerPool& workers() const { return workers_; }
  std::string path_of(const command::Restore& restore) const;

 private:
  Value start_message(const command::StartTrial& start, const Seats& seats, std::size_t rank,
                      const WorkerKind& kind) const;

  DiskFullMonitor& disk_monitor_;
  const ExperimentDirectory& directory_;
  TimeLimits limits_;
  Reuse reuse_;
  BackgroundStore store_;
  std::multimap<std::size_t, std::shared_ptr<TrialSession>> sessions_;
  std::set<std::size_t> preparing_;
  std::map<std::size_t, std::unique_ptr<Lease>> resume_points_;
  WorkerPool workers_;
};

}  // namespace waypost
