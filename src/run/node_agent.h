#pragma once

#include <set>

#include "run/experiment_directory.h"
#include "run/trial_group.h"
#include "run/worker_pool.h"
#include "store/leases.h"

namespace waypost {

struct AgentOptions {
  TemplateProgram program;
  std::vector<std::string> gpus;  // The device name for each index of a Grant.
  LogOptions logs;
  std::uint64_t snapshot_cap = 0;
  Reuse reuse = Reuse::kNone;
  std::optional<double> trial_timeout_s;
  std::optional<double> rank_timeout_s;  // Set for trials of with_workers.
};

// Owns one machine's workers, snapshot memory and store writes.
class NodeAgent final : public Executor {
 public:
  NodeAgent(Poller& poller, Console& console, RoomWatch& room, const ExperimentDirectory& directory,
            Store& store, AgentOptions options, EventSink emit);

  void execute(Command command) override;
  void tick(double steady_time) override;
  bool idle() const override { return store_.idle(); }
  void wind_down() override { workers_.retire_idle(); }
  bool has_wound_down() const override { return !workers_.any_cleaning_up(); }

 private:
  void carry_out(command::StartTrial start);
  void carry_out(const command::KeepSnapshot& keep) { store_.keep(keep); }
  void carry_out(const command::Reply& reply);
  void carry_out(const command::KillTrial& kill);
  void carry_out(command::WriteCheckpoint write);
  void carry_out(const command::DiscardDraft& discard);
  void carry_out(const command::DeleteCheckpoint& deletion);
  void carry_out(const command::RecordError& record);

  std::string path_of(const command::Restore& restore) const;
  WorkerKind kind_of(const Grant& grant, std::size_t rank) const;
  Value start_message(const command::StartTrial& start, std::size_t rank,
                      const WorkerKind& kind) const;
  void begin_attempt(const command::StartTrial& start,
                     const std::vector<BufferHold>& snapshots = {}, const Value& cursor = {});
  BackgroundStore::Done complain_on_error(std::string context);

  Console& console_;
  RoomWatch& room_;
  const ExperimentDirectory& directory_;
  AgentOptions options_;
  EventSink emit_;
  BackgroundStore store_;
  std::map<std::size_t, std::unique_ptr<TrialGroup>> groups_;
  std::vector<std::unique_ptr<TrialGroup>> ended_groups_;
  std::set<std::size_t> verifying_;
  std::map<std::size_t, std::unique_ptr<Lease>> resume_points_;
  double ticked_at_ = 0;
  WorkerPool workers_;
};

}  // namespace waypost
