#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>

#include "fs/retry_on_full_filesystem.h"
#include "store/staging.h"
#include "worker/channel.h"

namespace waypost {

// The worker's side of the protocol (docs/formats.md). An error from the agent is thrown.
class TrialClient {
 public:
  struct Answer {
    bool stop = false;
    bool save = false;  // Call save next.
  };

  struct ReportOptions {
    bool tracked = false;    // The agent may ask for a save at the next save point.
    bool can_pause = false;  // The trial could go on from this report in a new process.
    const CheckpointSource* checkpoint = nullptr;
    Value cursor;  // The place in the loop that `checkpoint` was taken at.
  };

  struct SavePoint {
    std::size_t steps = 0;
    bool scored = false;         // The latest result describes the state here.
    bool must_save = false;      // As at the end of the loop.
    bool returned = false;       // The trial's function has returned.
    std::optional<bool> is_due;  // Set by a trial with a checkpoint period of its own.
  };

  struct Outcome {
    Value error;            // Null for success.
    bool returned = false;  // The trial's function ran to its end.
    bool stay = false;      // Offers this worker for another trial. Otherwise it exits.
  };

  // Greets the agent on the other end of `socket`.
  explicit TrialClient(Descriptor socket);

  // The "start" or "exit" message. Empty if the agent has gone.
  std::optional<Value> next_trial();
  // The snapshot that it resumes from, if any. It is valid until the first report or save point.
  const std::optional<StateView>& resumed_state() const { return resumed_state_; }
  // Creates the trial's directory. That is slow enough to keep out of the agent's loop.
  void make_directory();
  std::string lend_directory();
  void announce_tracking();
  // This process has been asked to end, and would like to save first.
  void note_signal() { signalled_ = true; }
  // The checkpoint's memory and files are free to change once this returns.
  Answer report(Value metrics, const ReportOptions& options);
  // For what an untracked function of one rank returns. No answer could change anything, so it
  // goes along with `finish`, which saves a round trip.
  void report_returned(Value metrics);
  Answer save_point(const SavePoint& point);
  // A save point inside a step, which is used only to leave.
  Answer mid_step(std::size_t steps, bool scored);
  // Waits for all ranks to do the same, and gives their values. `doing` completes "rank 1 ...".
  Value gather(const std::string& doing, Value value);
  // Sends a message that gets no answer. Any thread may, at any time.
  void notify(const Value& message);
  Answer save(const CheckpointSource& checkpoint, const Value& cursor);
  void finish(Outcome outcome);

 private:
  Value ask(const Value& request, const Descriptor& along = {});
  Answer ask_with(Value request, const CheckpointSource& checkpoint, const Value& cursor);
  SharedBuffer& map_buffer(const Value& grant);

  bool wait_for_room(const Error& error);

  Channel channel_;
  std::mutex sending_mutex_;
  std::mutex room_mutex_;  // Several threads may be writing when the disk fills.
  RetryOnFullFileSystem fs_{local_filesystem(),
                            [this](const Error& error) { return wait_for_room(error); }};
  std::atomic<bool> signalled_ = false;
  std::optional<StateView> resumed_state_;
  std::list<SharedBuffer> resumed_parts_;
  std::string experiment_;
  std::string trial_directory_;
  std::string resumed_from_;
  std::string last_report_;  // A line that has yet to be sent.
  std::size_t threads_ = 1;
  // By buffer id, the latest first. Mapping one anew would fault in every page again.
  std::list<std::pair<std::size_t, SharedBuffer>> mapped_;
};

}  // namespace waypost
