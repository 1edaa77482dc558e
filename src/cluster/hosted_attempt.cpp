#include "cluster/hosted_attempt.h"

#include "cluster/wire.h"

namespace waypost {

HostedAttempt::HostedAttempt(Link& link, NodeAgent& agent, command::StartTrial start, Seats seats,
                             std::shared_ptr<TrialFileSync> files, std::function<void()> on_over)
    : link_(link),
      agent_(agent),
      start_(std::move(start)),
      seats_(std::move(seats)),
      files_(std::move(files)),
      on_over_(std::move(on_over)),
      running_(seats_.ranks),
      pushed_at_(system_clock().steady()) {}

void HostedAttempt::begin(const std::function<void()>& chore) {
  std::function<void()> chores = chore;
  if (files_ && start_.has_run_before) {
    chores = [chore, files = files_] {
      if (chore) chore();
      files->pull();
    };
  }
  agent_.prepare(start_, chores, [this](std::optional<Event> failure, const auto& from) {
    if (failure) {
      for (std::size_t i = 0; i < seats_.ranks; ++i) on_event(seats_.first_rank + i, *failure);
      return;
    }
    // Unchanged tensors are then linked, whichever node wrote it.
    if (start_.restore) {
      agent_.store().store().shared_files().add_checkpoint(agent_.path_of(*start_.restore));
    }
    sessions_ = agent_.launch(start_, seats_, from, *this);
  });
}

void HostedAttempt::apply_command(const Value& order) {
  const Value& op = order.at("op");
  if (sessions_.empty()) {
    if (op == "kill") agent_.cancel(start_.trial);
    return;
  }
  Rank& rank = *sessions_.at(order.at("rank").count() - seats_.first_rank);
  if (op == "reply") {
    rank.reply({start_.trial, order.at("stop").boolean() ? Decision::kStop : Decision::kContinue,
                order.at("save").boolean(), wire::decode_error(order["error"])});
  } else if (op == "gathered") {
    rank.answer_gather(order.at("values"));
  } else {
    rank.kill();
  }
}

void HostedAttempt::push_files_if_due(double now, double period_s) {
  if (!files_ || sessions_.empty() || *is_pushing_ || now - pushed_at_ < period_s) return;
  pushed_at_ = now;
  *is_pushing_ = true;
  agent_.store().run([files = files_] { files->push(false); },
                     [is_pushing = is_pushing_](const auto& /*error*/) { *is_pushing = false; });
}

void HostedAttempt::on_event(std::size_t rank, Event event) {
  if (!ends_attempt(event) || --running_ > 0) {
    send(rank, wire::encode(std::move(event)));
  } else if (!files_) {
    end(rank, std::move(event));
  } else {
    // Its files are in the storage before the trial is seen to end, or starts elsewhere.
    agent_.store().run([files = files_] { files->push(true); },
                       [this, rank, event](const auto& /*error*/) { end(rank, event); });
  }
}

void HostedAttempt::end(std::size_t last_rank, Event ending) {
  send(last_rank, wire::encode(std::move(ending)));
  agent_.forget(start_.trial);
  on_over_();
}

void HostedAttempt::on_gather(std::size_t rank, std::string doing, Value value) {
  send(rank,
       Value::Map{{"op", "gather"}, {"doing", std::move(doing)}, {"value", std::move(value)}});
}

void HostedAttempt::on_notice(std::size_t rank, const Value& message) {
  send(rank, Value::Map{{"op", "rank_notice"}, {"message", message}});
}

void HostedAttempt::on_output(std::size_t rank, Stream stream, std::string_view bytes) {
  link_.wait_for_room();
  send(rank, Value::Map{{"op", "output"}, {"stream", static_cast<int>(stream)}}, bytes);
}

void HostedAttempt::send(std::size_t rank, Value message, std::string_view bytes) {
  message.set("trial", start_.trial);
  message.set("rank", rank);
  link_.send(std::move(message), bytes);
}

}  // namespace waypost
