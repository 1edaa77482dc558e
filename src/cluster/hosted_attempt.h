#pragma once

#include "agent/node_agent.h"
#include "cluster/link.h"
#include "cluster/trial_file_sync.h"

namespace waypost {

// The ranks of an attempt that run on this node. Their group is in the controller's process.
class HostedAttempt final : public RankListener {
 public:
  // `files` is null if the trial's directory is in the storage itself, or is not to be synced.
  // `on_over` must not destroy it at once.
  HostedAttempt(Link& link, NodeAgent& agent, command::StartTrial start, Seats seats,
                std::shared_ptr<TrialFileSync> files, std::function<void()> on_over);

  // `chore` runs first, off the loop.
  void begin(const std::function<void()>& chore);
  // A message from the group to one rank.
  void apply_command(const Value& order);
  // In the background, unless that has been done within the period or is still going on.
  void push_files_if_due(double now, double period_s);
  const std::shared_ptr<TrialFileSync>& files() const { return files_; }

  void on_event(std::size_t rank, Event event) override;
  void on_gather(std::size_t rank, std::string doing, Value value) override;
  void on_notice(std::size_t rank, const Value& message) override;
  void on_output(std::size_t rank, Stream stream, std::string_view bytes) override;

 private:
  void send(std::size_t rank, Value message, std::string_view bytes = {});
  void end(std::size_t last_rank, Event ending);

  Link& link_;
  NodeAgent& agent_;
  command::StartTrial start_;
  Seats seats_;
  std::shared_ptr<TrialFileSync> files_;
  std::function<void()> on_over_;
  std::vector<std::shared_ptr<TrialSession>> sessions_;
  std::size_t running_;
  double pushed_at_;
  std::shared_ptr<bool> is_pushing_ = std::make_shared<bool>();
};

}  // namespace waypost
