#include "support/tiny_worker.h"

#include <iostream>

#include "support/store_support.h"
#include "worker/supervisor.h"
#include "worker/trial_client.h"

namespace waypost {
namespace {

// True if it has run to its end.
bool train(TrialClient& client, const Value& start) {
  // Large enough for files of their own, which threads write and checkpoints share.
  Bytes model({1, 200'000, 200'000});
  char& steps = model.tensors[0][0] = 0;
  if (client.resumed_state()) {
    steps = client.resumed_state()->data[0][0];
  } else if (!start["checkpoint"].is_null()) {
    steps = load_tensors(local_filesystem(), start["checkpoint"].string())[0][0];
  }
  const CheckpointSource source{.state = model.state};
  client.make_directory();
  client.announce_tracking();
  while (static_cast<unsigned char>(steps) < kTinySteps) {
    const std::size_t count = static_cast<unsigned char>(++steps);
    std::cout << "step " << count << '\n' << std::flush;
    const Value metrics = Value::Map{{"score", start["config"]["quality"]}, {"steps", count}};
    client.report(metrics, {.tracked = true, .can_pause = true});
    TrialClient::Answer answer = client.save_point(
        {.steps = count, .scored = true, .must_save = count == kTinySteps, .is_due = true});
    if (answer.save) answer = client.save(source, {});
    if (answer.stop) return false;
  }
  return true;
}

}  // namespace

void serve_tiny_trials() {
  supervise(::fork, "");
  TrialClient client{Descriptor(kChannelDescriptor)};
  const std::optional<Value> start = client.next_trial();
  if (start && start->at("op") == "start") client.finish({.returned = train(client, *start)});
  ::_exit(0);
}

}  // namespace waypost
