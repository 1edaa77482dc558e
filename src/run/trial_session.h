#pragma once

#include "run/background_store.h"
#include "run/executor.h"
#include "run/room_watch.h"
#include "run/trial_log.h"
#include "run/worker_process.h"

namespace waypost {

// The agent's side of the worker protocol (docs/formats.md), for one attempt of one trial.
class TrialSession final : public WorkerListener {
 public:
  struct Setup {
    std::size_t trial = 0;
    Value start;          // The first message.
    BufferHold snapshot;  // What it resumes from, if that is in memory.
    std::string staging_area;
    bool reuse = false;
    EventSink emit;
    std::function<void()> kill_worker;
    RoomWatch* room = nullptr;
  };

  TrialSession(Setup setup, WorkerProcess& worker, BackgroundStore& store, TrialLog log);

  void reply(const command::Reply& reply);
  void kill();
  // Fails the trial if it has been silent for that long, unless `excuse` restarts the count.
  void enforce_timeout(double now, double seconds, bool excuse);

  void on_ready() override;
  void on_message(Value message) override;
  void on_protocol_error(const std::string& problem) override;
  void on_output(Stream stream, std::string_view bytes) override { log_.write(stream, bytes); }
  void on_ended(const Ending& ending) override;

 private:
  void on_report(Value& message);
  void on_finish(const Value& message);
  void grant_buffer(BufferHold buffer);
  Offer take_offer(const Value& checkpoint);
  void answer(const Value& message, std::span<const int> descriptors = {});
  void end(Value error, bool killed);

  Setup setup_;
  WorkerProcess* worker_;  // Null once the session is over.
  BackgroundStore& store_;
  TrialLog log_;
  BufferHold buffer_;
  bool owes_answer_ = false;
  bool killed_ = false;
  bool returned_ = false;
  std::optional<double> silent_since_;
  std::optional<Value> outcome_;  // An error, or null for success.
  double iteration_began_ = 0;
  double save_began_ = 0;
};

}  // namespace waypost
