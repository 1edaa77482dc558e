#pragma once

#include <list>
#include <optional>

#include "run/channel.h"
#include "store/staging.h"

namespace waypost {

// The worker's side of the protocol (docs/formats.md). An error from the agent is thrown.
class TrialClient {
 public:
  struct Answer {
    bool stop = false;
    bool save = false;  // Call save next.
  };

  // Greets the agent on the other end of `socket`.
  explicit TrialClient(Descriptor socket);

  // The "start" message. Empty if the agent has no more work.
  std::optional<Value> next_trial();
  // Creates the trial's directory. That is slow enough to keep out of the agent's loop.
  void make_directory() const;
  std::string lend_directory() const;
  // `checkpoint` may be null. Its memory and files are free to change once this returns.
  Answer report(Value metrics, bool tracked, const CheckpointSource* checkpoint,
                const Value& cursor);
  Answer save_point(std::size_t steps, bool scored, bool must_save, bool returned);
  Answer save(const CheckpointSource& checkpoint, const Value& cursor);
  // `error` is null for success. `stay` offers this worker for another trial; otherwise it exits.
  void finish(Value error, bool stay);

 private:
  Value ask(const Value& request, const Descriptor& along = {});
  Answer ask_with(Value request, const CheckpointSource& checkpoint, const Value& cursor);
  SharedBuffer& map_buffer(const Value& grant);

  Channel channel_;
  std::string experiment_;
  std::string trial_directory_;
  std::string resumed_from_;
  std::size_t threads_ = 1;
  // By buffer id, the latest first. Mapping one anew would fault in every page again.
  std::list<std::pair<std::size_t, SharedBuffer>> mapped_;
};

}  // namespace waypost
