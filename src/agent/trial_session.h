#pragma once

#include "agent/background_store.h"
#include "agent/worker_process.h"
#include "experiment/disk_full_monitor.h"

namespace waypost {

// The agent's side of the worker protocol (docs/formats.md), for one rank of one attempt. It turns
// the worker's messages into events, and replies into messages.
//
// The NodeAgent shares ownership of it with the listener. The listener, the worker, the store and
// the disk monitor must exist until it has emitted WorkerEnded. Use it only on the poller's thread.
class TrialSession final : public Rank, public WorkerListener {
 public:
  struct Setup {
    std::size_t trial = 0;
    std::size_t rank = 0;
    bool has_peers = false;
    // The "start" message, which is sent when the worker is ready.
    Value start;
    // Each rank's snapshot, if the attempt resumes from memory.
    std::vector<BufferHold> snapshots;
    std::string staging_area;
    bool reuse = false;
    std::function<void()> kill_worker;
    // See WorkerPool::advice_on. It may be empty.
    std::function<std::string(std::string_view failure)> advice_on;
    DiskFullMonitor* disk_monitor = nullptr;
  };

  TrialSession(Setup setup, RankListener& listener, WorkerProcess& worker, BackgroundStore& store);

  void reply(const command::Reply& reply) override;
  void answer_gather(const Value& values) override;
  bool has_peers() const { return setup_.has_peers; }
  bool waits_for_buffer() const { return waits_for_buffer_; }
  // Returns the worker's id if it has not yet said that it is ready.
  std::optional<std::size_t> starting_worker() const;
  void kill() override;
  // Fails the trial if its worker has been silent for `seconds`. Set `restart_timers` if the time
  // since the last call must not count.
  void enforce_timeout(double now, double seconds, bool restart_timers);

  void on_ready() override;
  void on_message(Value message) override;
  void on_error(const Error& error) override;
  void on_output(Stream stream, std::string_view bytes) override;
  void on_ended(const ProcessExit& process_exit) override;

 private:
  void emit(Event event) { listener_.on_event(setup_.rank, std::move(event)); }
  void on_report(Value& message);
  void on_finish(const Value& message);
  void add_advice(Value& error) const;
  void grant_buffer(BufferHold buffer);
  PendingCheckpointRef take_pending_checkpoint(const Value& checkpoint);
  void answer(const Value& message, std::span<const int> descriptors = {});
  // Emits the event, after filling in its `trial` and `returned`.
  void end(event::WorkerEnded ended);

  Setup setup_;
  RankListener& listener_;
  WorkerProcess* worker_;  // It is null once the session is over.
  BackgroundStore& store_;
  OutputTail error_tail_;
  BufferHold buffer_;
  bool owes_answer_ = false;
  bool waits_for_buffer_ = false;
  bool killed_ = false;
  bool returned_ = false;
  // It is empty once the timeout has expired.
  std::optional<double> silent_since_;
  // It is set once the result is known, to an error or to null for success.
  std::optional<Value> outcome_;
  double iteration_began_ = 0;
  double save_began_ = 0;
};

}  // namespace waypost
