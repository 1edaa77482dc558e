#include "cluster/hosted_attempt.h"

#include "cluster/wire.h"

namespace waypost {

void TrialFileSync::pull() {
  const std::scoped_lock lock(mutex_);
  files_.pull(path_);
}

void TrialFileSync::push() {
  const std::scoped_lock lock(mutex_);
  if (!is_closed_) files_.push(path_);
}

void TrialFileSync::push_and_close() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  files_.push(path_);
  files_.drop_local_copies();
}

HostedAttempt::HostedAttempt(Link& link, NodeAgent& agent, command::StartTrial start,
                             NodeRanks node_ranks, std::shared_ptr<TrialFileSync> files,
                             std::function<void()> on_ended)
    : link_(link),
      agent_(agent),
      start_(std::move(start)),
      node_ranks_(std::move(node_ranks)),
      files_(std::move(files)),
      on_ended_(std::move(on_ended)),
      running_ranks_(node_ranks_.ranks),
      pushed_at_(system_clock().steady()) {}

void HostedAttempt::begin(const std::function<void()>& fetch_files) {
  std::function<void()> fetch_all = fetch_files;
  if (files_ && start_.has_run_before) {
    fetch_all = [fetch_files, files = files_] {
      if (fetch_files) fetch_files();
      files->pull();
    };
  }
  agent_.prepare(start_, fetch_all, [this](std::optional<Event> failure, const auto& from) {
    if (failure) {
      for (std::size_t i = 0; i < node_ranks_.ranks; ++i)
        on_event(node_ranks_.first_rank + i, *failure);
      return;
    }
    // Indexing the checkpoint lets later saves link to its tensors, whichever node wrote it.
    if (start_.restore) {
      agent_.store().store().shared_files().add_checkpoint(agent_.path_of(*start_.restore));
    }
    sessions_ = agent_.launch(start_, node_ranks_, from, *this);
  });
}

void HostedAttempt::apply_command(const Value& message) {
  const Value& op = message.at("op");
  if (sessions_.empty()) {
    if (op == "kill") agent_.cancel(start_.trial);
    return;
  }
  Rank& rank = *sessions_.at(message.at("rank").count() - node_ranks_.first_rank);
  if (op == "reply") {
    rank.reply({start_.trial, parse_decision(message.at("decision").string()),
                message.at("save").boolean(), wire::decode_error(message["error"])});
  } else if (op == "gathered") {
    rank.answer_gather(message.at("values"));
  } else {
    rank.kill();
  }
}

void HostedAttempt::push_files_if_due(double now, double period_s) {
  if (!files_ || sessions_.empty() || *is_pushing_ || now - pushed_at_ < period_s) return;
  pushed_at_ = now;
  *is_pushing_ = true;
  agent_.store().run([files = files_] { files->push(); },
                     [is_pushing = is_pushing_](const auto& /*error*/) { *is_pushing = false; });
}

void HostedAttempt::on_event(std::size_t rank, Event event) {
  if (!ends_attempt(event) || --running_ranks_ > 0) {
    send(rank, wire::encode(std::move(event)));
  } else if (!files_) {
    end(rank, std::move(event));
  } else {
    // The trial's files must be in the storage before it is seen to end, or starts elsewhere.
    agent_.store().run([files = files_] { files->push_and_close(); },
                       [this, rank, event](const auto& /*error*/) { end(rank, event); });
  }
}

void HostedAttempt::end(std::size_t last_rank, Event ended) {
  send(last_rank, wire::encode(std::move(ended)));
  agent_.forget(start_.trial);
  on_ended_();
}

void HostedAttempt::on_gather(std::size_t rank, std::string activity, Value value) {
  send(rank,
       Value::Map{{"op", "gather"}, {"doing", std::move(activity)}, {"value", std::move(value)}});
}

void HostedAttempt::on_notification(std::size_t rank, const Value& message) {
  send(rank, Value::Map{{"op", "notification"}, {"message", message}});
}

void HostedAttempt::on_output(std::size_t rank, Stream stream, std::string_view bytes) {
  link_.wait_for_short_backlog();
  send(rank, Value::Map{{"op", "output"}, {"stream", static_cast<int>(stream)}}, bytes);
}

void HostedAttempt::send(std::size_t rank, Value message, std::string_view bytes) {
  message.set("trial", start_.trial);
  message.set("rank", rank);
  link_.send(std::move(message), bytes);
}

}  // namespace waypost
