#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>

#include "fs/retry_on_full_filesystem.h"
#include "store/staging.h"
#include "worker/channel.h"

namespace waypost {

// The worker's side of the protocol (docs/formats.md). A method throws if the agent answers with an
// error. The worker's main loop owns it, and it owns its socket. Any thread may call `notify` and
// `note_signal` at any time, but only one thread at a time may call the other methods.
class TrialClient {
 public:
  struct Answer {
    bool stop = false;
    bool save = false;  // The worker must call `save` next.
  };

  struct ReportOptions {
    bool tracked = false;    // The agent may ask for a save at the next save point.
    bool can_pause = false;  // The trial could go on from this report in a new process.
    const CheckpointSource* checkpoint = nullptr;
    Value cursor;  // The position in the loop at which `checkpoint` was taken.
  };

  struct SavePoint {
    std::size_t steps = 0;
    bool scored = false;         // The latest result describes the state here.
    bool must_save = false;      // The save is not optional, as at the end of the loop.
    bool returned = false;       // The trial's function has returned.
    std::optional<bool> is_due;  // A trial with its own checkpoint period sets it.
  };

  struct Outcome {
    Value error;            // It is null for success.
    bool returned = false;  // The trial's function ran to its end.
    bool stay = false;      // The worker is offered for another trial, and does not exit.
  };

  // Sends "ready" to the agent on the other end of `socket`.
  explicit TrialClient(Descriptor socket);

  // Waits for the "start" or "exit" message. Returns nothing if the agent has gone.
  std::optional<Value> next_trial();
  // Returns the snapshot that the trial resumes from, if it resumes from memory. The snapshot is
  // valid until the first report or save point.
  const std::optional<StateView>& resumed_state() const { return resumed_state_; }
  // Creates the trial's directory. The worker does so because it is too slow for the agent's loop.
  void make_directory();
  // Creates an empty directory for the trial to fill. A save renames it rather than copying it.
  std::string new_staging_directory();
  void announce_tracking();
  // Records that this process has been asked to end. Later requests say so, to let it save first.
  void note_signal() { signalled_ = true; }
  bool is_signalled() const { return signalled_; }
  // The checkpoint's memory and files are free to change once this returns.
  Answer report(Value metrics, const ReportOptions& options);
  // Reports the return value of an untracked function that has one rank. No answer could change
  // anything, so the report is sent together with `finish`, which saves a round trip.
  void report_returned(Value metrics);
  Answer save_point(const SavePoint& point);
  // Offers a save point inside a step. The agent uses it only if the trial must stop there.
  Answer mid_step(std::size_t steps, bool scored);
  // Waits for all ranks to call it, and returns their values. `activity` completes a sentence such
  // as "Rank 1 ...", for error messages.
  Value gather(const std::string& activity, Value value);
  // Sends a message that gets no answer.
  void notify(const Value& message);
  Answer save(const CheckpointSource& checkpoint, const Value& cursor);
  void finish(Outcome outcome);
  // Returns whether the trial was told to stop for good, and not only to pause.
  bool is_ended() const { return is_ended_; }

 private:
  Value call(const Value& request, const Descriptor& attached = {});
  Answer call_with_checkpoint(Value request, const CheckpointSource& checkpoint,
                              const Value& cursor);
  SharedBuffer& map_buffer(const Value& grant);

  bool wait_for_disk_space(const Error& error);

  Channel channel_;
  std::mutex sending_mutex_;
  // Several threads may be writing when the disk fills, and only one may call the agent at a time.
  std::mutex disk_full_mutex_;
  RetryOnFullFileSystem fs_{local_filesystem(),
                            [this](const Error& error) { return wait_for_disk_space(error); }};
  std::atomic<bool> signalled_ = false;
  std::atomic<bool> is_ended_ = false;
  std::optional<StateView> resumed_state_;
  std::list<SharedBuffer> resumed_parts_;
  std::string experiment_;
  std::string trial_directory_;
  std::string resumed_from_;
  std::string unsent_report_;  // The line that `report_returned` leaves for `finish`.
  std::size_t threads_ = 1;
  // The mapped buffers by id, with the most recently used first. They are kept because mapping a
  // buffer again would fault in every page.
  std::list<std::pair<std::size_t, SharedBuffer>> mapped_;
};

}  // namespace waypost
