#pragma once

#include <atomic>

#include "agent/stall_detector.h"
#include "cluster/calls.h"
#include "cluster/hosted_attempt.h"
#include "fs/retry_on_full_filesystem.h"

namespace waypost {

// A node agent that serves a controller on another machine.
class AgentServer {
 public:
  struct Options {
    Descriptor input;
    Descriptor output;
    AgentSettings settings;
    // The experiment's directory if this node shares it, and otherwise a cache of it.
    std::string path;
    bool is_shared = false;
    std::shared_ptr<Bucket> bucket;  // Without one, the cache is of the controller's directory.
    std::uint64_t cache_bytes = 0;
    NodeAgent::Options agent;
  };

  explicit AgentServer(Options options);

  // Returns when the controller dismisses it or goes, with no process left.
  void run();
  // For any thread: this machine is about to be taken away.
  void leave() { link_.send(Value::Map{{"op", "leaving"}}); }

 private:
  void serve();
  void apply_command(Value order, std::string bytes);
  void start(command::StartTrial start, Seats seats);
  void fetch_initial_checkpoint();
  void write(Value order);
  void hand_over(Value order);
  void tick(double now);
  void cancel_retries();

  Options options_;
  Poller poller_;
  Console console_;
  DiskFullMonitor disk_monitor_{console_};
  RetryOnFullFileSystem fs_;
  Link link_;
  Calls calls_{link_};
  std::shared_ptr<Bucket> driver_;  // Null if the directory is shared.
  ExperimentDirectory directory_;
  Store store_;
  std::mutex initial_mutex_;
  std::atomic<bool> lacks_initial_checkpoint_;
  std::map<std::size_t, std::unique_ptr<HostedAttempt>> attempts_;
  std::vector<std::unique_ptr<HostedAttempt>> ended_;
  std::optional<NodeAgent> agent_;
  StallDetector stall_detector_;
  double pulsed_at_ = 0;
  bool is_dismissed_ = false;
  bool is_orphaned_ = false;
};

}  // namespace waypost
