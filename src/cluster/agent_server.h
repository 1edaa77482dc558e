#pragma once

#include <atomic>

#include "agent/stall_detector.h"
#include "cluster/hosted_attempt.h"
#include "cluster/rpc_client.h"
#include "fs/retry_on_full_filesystem.h"

namespace waypost {

// Runs a NodeAgent for a controller on another machine. It applies the commands that arrive on its
// link, and sends back the events. The agent's program owns it, and it owns everything that it
// uses. The thread that calls `run` is its event loop, and other threads may call only `leave`.
class AgentServer {
 public:
  struct Options {
    Descriptor input;
    Descriptor output;
    AgentSettings settings;
    // The experiment's directory if this node shares it, and otherwise a cache of it.
    std::string path;
    bool is_shared = false;
    // If this is null, a cache at `path` mirrors the controller's directory.
    std::shared_ptr<Bucket> bucket;
    // Why the bucket could not be reached while the agent started, or an empty string.
    std::string outage;
    std::uint64_t cache_bytes = 0;
    NodeAgent::Options agent;
  };

  explicit AgentServer(Options options);

  // Serves until the controller asks it to exit or goes away. No worker is left when it returns.
  void run();
  // Tells the controller that this machine is about to be taken away.
  void leave() { link_.send(Value::Map{{"op", "leaving"}}); }

 private:
  void serve();
  void apply_command(Value message, std::string bytes);
  void start(command::StartTrial start, NodeRanks node_ranks);
  void fetch_initial_checkpoint();
  void require_experiment_in_bucket();
  void write(Value message);
  void hand_over(Value message);
  void tick(double now);
  void cancel_retries();

  Options options_;
  Poller poller_;
  Console console_;
  DiskFullMonitor disk_monitor_{console_};
  RetryOnFullFileSystem fs_;
  Link link_;
  RpcClient rpc_{link_};
  // The controller's directory, used as a bucket. It is null if this node shares that directory.
  std::shared_ptr<Bucket> driver_bucket_;
  ExperimentDirectory directory_;
  Store store_;
  std::mutex initial_mutex_;
  std::atomic<bool> lacks_initial_checkpoint_;
  std::atomic<bool> has_found_experiment_ = options_.outage.empty();
  std::map<std::size_t, std::unique_ptr<HostedAttempt>> attempts_;
  // An attempt ends inside one of its own methods, so it is destroyed on the loop's next turn.
  std::vector<std::unique_ptr<HostedAttempt>> ended_;
  std::optional<NodeAgent> agent_;
  StallDetector stall_detector_;
  double heartbeat_sent_at_ = 0;
  bool exit_requested_ = false;
  bool controller_has_gone_ = false;
};

}  // namespace waypost
