#include "agent/trial_group.h"

#include <algorithm>

#include "base/clock.h"
#include "base/overloaded.h"
#include "worker/channel.h"

namespace waypost {
namespace {

constexpr double kRootCauseWaitSeconds = 2;

// A signal to any rank counts for the whole trial, and a save takes as long as its slowest rank.
void merge_request(Event& first, const Event& other) {
  std::visit(
      [&]<class E>(E& own) {
        const E& theirs = std::get<E>(other);
        if constexpr (requires { own.signalled; })
          own.signalled = own.signalled || theirs.signalled;
        if constexpr (requires { own.seconds; })
          own.seconds = std::max(own.seconds, theirs.seconds);
      },
      first);
}

}  // namespace

TrialGroup::TrialGroup(std::size_t trial, std::size_t ranks,
                       PendingCheckpoints& pending_checkpoints, EventSink emit)
    : pending_checkpoints_(pending_checkpoints),
      emit_(std::move(emit)),
      monitor_(ranks),
      ended_event_{trial} {}

void TrialGroup::add(std::shared_ptr<Rank> rank, TrialLog log) {
  ranks_.push_back({std::move(rank), std::move(log)});
}

void TrialGroup::reply(const command::Reply& reply) {
  if (ranks_.size() > 1 && is_ending()) return;
  if (ranks_.size() > 1) monitor_.on_released(steady_now());
  for (Member& rank : ranks_) rank.session->reply(reply);
}

void TrialGroup::kill() {
  // An attempt that has already failed is reported as failed, not as killed.
  kill_requested_ = error_.is_null();
  kill_ranks();
}

void TrialGroup::tick(double now, const TimeLimits& limits, bool restart_timers) {
  if (ranks_.size() == 1) return;
  if (root_cause_deadline_ && now >= *root_cause_deadline_) kill_ranks();
  if (is_ending() || !has_gathered_) return;
  if (restart_timers) monitor_.restart_timers(now);
  Value error = monitor_.no_progress_error(now, limits.rank_s.value_or(0), limits.trial_s);
  if (!error.is_null()) fail(std::move(error));
}

void TrialGroup::on_notification(std::size_t rank, const Value& message) {
  if (message.at("op") == "pulse") {
    monitor_.on_heartbeat(rank, message, steady_now());
  } else if (message.at("op") == "warning") {
    emit_(event::Warned{ended_event_.trial, message.at("topic").string(),
                        message.at("message").string()});
  } else if (rank == 0) {
    emit_(event::Profiled{ended_event_.trial, JobProfile::from_value(message.at("profile"))});
  }
}

void TrialGroup::on_event(std::size_t rank, Event event) {
  if (std::holds_alternative<event::WorkerEnded>(event)) ranks_[rank].log.finish();
  if (ranks_.size() == 1) {
    emit_(std::move(event));
  } else if (auto* ended = std::get_if<event::WorkerEnded>(&event)) {
    on_ended(rank, std::move(*ended));
  } else if (completes_barrier(rank, describe(ranks_[rank].request.emplace(std::move(event))))) {
    forward_requests();
  }
}

void TrialGroup::on_gather(std::size_t rank, std::string activity, Value value) {
  ranks_[rank].gather_value = std::move(value);
  if (!completes_barrier(rank, std::move(activity))) return;
  Value::List values;
  for (Member& each : ranks_) values.push_back(std::exchange(each.gather_value, {}));
  has_gathered_ = true;
  monitor_.on_released(steady_now());
  const Value all = std::move(values);
  for (Member& each : ranks_) each.session->answer_gather(all);
}

std::string TrialGroup::describe(const Event& request) const {
  return std::visit(
      Overloaded{
          [](const event::Tracking&) { return std::string("has called tune.track"); },
          [this](const event::Reported&) { return text("has made report {}", reports_ + 1); },
          [](const event::SavePoint& point) {
            using enum event::SavePoint::Kind;
            if (point.kind == kMidStep) return std::string("is between two batches");
            if (point.kind == kReturned) return std::string("has returned");
            return text("has done {}{} step(s)", point.kind == kRequired ? "all its " : "",
                        point.steps);
          },
          [](const auto& /*snapshotted*/) { return std::string("has saved"); }},
      request);
}

bool TrialGroup::completes_barrier(std::size_t rank, std::string activity) {
  if (is_ending()) return false;
  monitor_.on_arrived(rank, std::move(activity), steady_now());
  if (Value error = monitor_.mismatch_error(); !error.is_null()) {
    fail(std::move(error));
    return false;
  }
  return monitor_.have_all_arrived();
}

void TrialGroup::forward_requests() {
  PendingCheckpointRef* const whole = pending_checkpoint_in(*ranks_[0].request);
  for (std::size_t rank = 1; rank < ranks_.size(); ++rank) {
    if (const PendingCheckpointRef* part = pending_checkpoint_in(*ranks_[rank].request)) {
      if (whole == nullptr) {
        Value error = engine_failure(Error(
            ErrorKind::kInvalid,
            text("Rank {} reported a checkpoint, and rank 0 none. Rank 0 must report one too.",
                 rank)));
        error.set("repeats", true);
        fail(std::move(error));
        return;
      }
      pending_checkpoints_.join(whole->handle, part->handle, rank);
      whole->in_memory = whole->in_memory && part->in_memory && ranks_.size() <= kMaxDescriptors;
    }
    merge_request(*ranks_[0].request, *std::exchange(ranks_[rank].request, std::nullopt));
  }
  if (std::holds_alternative<event::Reported>(*ranks_[0].request)) ++reports_;
  emit_(*std::exchange(ranks_[0].request, std::nullopt));
}

void TrialGroup::on_ended(std::size_t rank, event::WorkerEnded ended) {
  ranks_[rank].has_ended = true;
  if (rank == 0) ended_event_.returned = ended.returned;
  ended_event_.killed = ended_event_.killed || (ended.killed && kill_requested_);
  // This is computed first, since killing the other ranks may re-enter this function.
  const bool is_last = std::ranges::all_of(ranks_, &Member::has_ended);
  if (ended.error.is_null()) {
    completes_barrier(rank, "has ended");
  } else if (!ended.killed && !kill_requested_) {
    is_interrupted_ = is_interrupted_ || ended.error["interrupted"].is_true();
    note_failure(rank, std::move(ended.error));
  }
  if (!is_last) return;
  drop_requests();
  // The rank that failed first need not be the one that got the signal.
  if (is_interrupted_) error_.set("interrupted", true);
  ended_event_.error = error_;
  // A rank that was being killed may have failed first, on losing a peer. That still counts as
  // killed.
  ended_event_.killed = ended_event_.killed || (kill_requested_ && !ended_event_.returned);
  emit_(ended_event_);
}

void TrialGroup::note_failure(std::size_t rank, Value error) {
  const bool is_secondary = error["lost_peer"].is_true();
  if (!error_.is_null() && (is_secondary || !error_["lost_peer"].is_true())) return;
  const std::string heading = text("Rank {} of {}", rank, ranks_.size());
  const std::string note = error["timed_out"].is_true() ? monitor_.describe_laggard(rank) : "";
  error.set("rank", rank);
  error.set("message", text("{}: {}{}{}", heading, error.at("message").string(),
                            note.empty() ? "" : " ", note));
  if (const Value& traceback = error["traceback"]; traceback.is_string()) {
    error.set("traceback",
              text("{}:\n{}{}{}", heading, traceback.string(), note, note.empty() ? "" : "\n"));
  }
  if (is_secondary) {
    error_ = std::move(error);
    root_cause_deadline_ = steady_now() + kRootCauseWaitSeconds;
  } else {
    fail(std::move(error));
  }
}

void TrialGroup::fail(Value error) {
  error_ = std::move(error);
  kill_ranks();
}

void TrialGroup::kill_ranks() {
  if (std::exchange(has_killed_ranks_, true)) return;
  for (Member& rank : ranks_) rank.session->kill();
}

void TrialGroup::drop_requests() {
  for (Member& rank : ranks_) {
    if (!rank.request) continue;
    if (const PendingCheckpointRef* pending = pending_checkpoint_in(*rank.request))
      pending_checkpoints_.discard(pending->handle);
    rank.request.reset();
  }
}

}  // namespace waypost
