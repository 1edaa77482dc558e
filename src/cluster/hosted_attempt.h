#pragma once

#include "agent/node_agent.h"
#include "cluster/link.h"
#include "experiment/file_sync.h"

namespace waypost {

// Syncs the files that one attempt writes in its trial's directory on a node with the experiment's
// storage. A HostedAttempt shares ownership of it with its background jobs. The directory and the
// console must outlive it. It is thread-safe.
class TrialFileSync {
 public:
  TrialFileSync(const ExperimentDirectory& directory, Console& console, std::string path)
      : path_(std::move(path)), files_(directory, console) {}

  void pull();
  void push();
  // Pushes for the last time, and deletes the node's copies. Later pushes do nothing.
  void push_and_close();

 private:
  std::string path_;
  std::mutex mutex_;
  FileSync files_;
  bool is_closed_ = false;
};

// The ranks of an attempt that run on this node. It relays messages between them and their
// TrialGroup, which is in the controller's process. The AgentServer owns it, and the link and the
// agent must exist whenever it is called. Use it only on the event loop's thread.
class HostedAttempt final : public RankListener {
 public:
  // `files` is null if the trial's directory is in the storage itself, or is not to be synced.
  // `on_ended` runs inside one of the attempt's methods, so it must not destroy the attempt.
  HostedAttempt(Link& link, NodeAgent& agent, command::StartTrial start, NodeRanks node_ranks,
                std::shared_ptr<TrialFileSync> files, std::function<void()> on_ended);

  // Starts the ranks. `fetch_files` may be empty, and runs first, on a background thread.
  void begin(const std::function<void()>& fetch_files);
  // Applies a message from the group to one rank.
  void apply_command(const Value& message);
  // Starts a push in the background, unless the last one began within the period or is unfinished.
  void push_files_if_due(double now, double period_s);
  const std::shared_ptr<TrialFileSync>& files() const { return files_; }

  void on_event(std::size_t rank, Event event) override;
  void on_gather(std::size_t rank, std::string activity, Value value) override;
  void on_notification(std::size_t rank, const Value& message) override;
  void on_output(std::size_t rank, Stream stream, std::string_view bytes) override;

 private:
  void send(std::size_t rank, Value message, std::string_view bytes = {});
  void end(std::size_t last_rank, Event ended);

  Link& link_;
  NodeAgent& agent_;
  command::StartTrial start_;
  NodeRanks node_ranks_;
  std::shared_ptr<TrialFileSync> files_;
  std::function<void()> on_ended_;
  std::vector<std::shared_ptr<TrialSession>> sessions_;
  std::size_t running_ranks_;
  double pushed_at_;
  std::shared_ptr<bool> is_pushing_ = std::make_shared<bool>();
};

}  // namespace waypost
