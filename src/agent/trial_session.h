#pragma once

#include "agent/background_store.h"
#include "agent/worker_process.h"
#include "experiment/disk_full_monitor.h"

namespace waypost {

// The agent's side of the worker protocol (docs/formats.md), for one rank of one attempt.
class TrialSession final : public Rank, public WorkerListener {
 public:
  struct Setup {
    std::size_t trial = 0;
    std::size_t rank = 0;
    bool has_peers = false;
    Value start;                        // The first message.
    std::vector<BufferHold> snapshots;  // What it resumes from, rank by rank, if that is in memory.
    std::string staging_area;
    bool reuse = false;
    std::function<void()> kill_worker;
    DiskFullMonitor* disk_monitor = nullptr;
  };

  TrialSession(Setup setup, RankListener& listener, WorkerProcess& worker, BackgroundStore& store);

  void reply(const command::Reply& reply) override;
  void answer_gather(const Value& values) override;
  bool has_peers() const { return setup_.has_peers; }
  bool waits_for_buffer() const { return waits_for_buffer_; }
  // Its worker's id, until that says that it is ready.
  std::optional<std::size_t> starting_worker() const;
  void kill() override;
  // Fails the trial if it has been silent for that long, unless `excuse` restarts the count.
  void enforce_timeout(double now, double seconds, bool excuse);

  void on_ready() override;
  void on_message(Value message) override;
  void on_protocol_error(const std::string& problem) override;
  void on_output(Stream stream, std::string_view bytes) override;
  void on_ended(const ProcessExit& ending) override;

 private:
  void emit(Event event) { listener_.on_event(setup_.rank, std::move(event)); }
  void on_report(Value& message);
  void on_finish(const Value& message);
  void grant_buffer(BufferHold buffer);
  PendingCheckpointRef take_pending_checkpoint(const Value& checkpoint);
  void answer(const Value& message, std::span<const int> descriptors = {});
  void end(Value error, bool killed);

  Setup setup_;
  RankListener& listener_;
  WorkerProcess* worker_;  // Null once the session is over.
  BackgroundStore& store_;
  OutputTail error_tail_;
  BufferHold buffer_;
  bool owes_answer_ = false;
  bool waits_for_buffer_ = false;
  bool killed_ = false;
  bool returned_ = false;
  std::optional<double> silent_since_;
  std::optional<Value> outcome_;  // An error, or null for success.
  double iteration_began_ = 0;
  double save_began_ = 0;
};

}  // namespace waypost
