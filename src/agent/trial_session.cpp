#include "agent/trial_session.h"

#include <algorithm>

#include "base/clock.h"
#include "base/json.h"
#include "control/failure_advice.h"
#include "fs/files.h"
#include "os/limits.h"

namespace waypost {
namespace {

Value worker_failure(const std::string& message, const std::string& output) {
  return Value::Map{{"type", "WorkerError"}, {"message", message}, {"output", output}};
}

bool nests_within(const Value& value, int levels) {
  const auto fits = [levels](const Value& inner) { return nests_within(inner, levels - 1); };
  if (value.is_list()) return levels > 0 && std::ranges::all_of(value.list(), fits);
  if (!value.is_map()) return true;
  return levels > 0 && std::ranges::all_of(value.map(), fits, &Value::Map::value_type::second);
}

event::SavePoint::Kind kind_of_save_point(const Value& message) {
  using enum event::SavePoint::Kind;
  if (message["mid_step"].is_true()) return kMidStep;
  if (message["returned"].is_true()) return kReturned;
  return message["must_save"].is_true() ? kRequired : kOptional;
}

event::SavePoint to_save_point(std::size_t trial, const Value& message) {
  const Value& due = message["due"];
  return {.trial = trial,
          .steps = message.at("steps").count(),
          .kind = kind_of_save_point(message),
          .scored = message["scored"].is_true(),
          .signalled = message["signalled"].is_true(),
          .is_due = due.is_null() ? std::nullopt : std::optional(due.boolean())};
}

}  // namespace

TrialSession::TrialSession(Setup setup, RankListener& listener, WorkerProcess& worker,
                           BackgroundStore& store)
    : setup_(std::move(setup)),
      listener_(listener),
      worker_(&worker),
      store_(store),
      silent_since_(steady_now()) {
  worker_->set_listener(this);
}

std::optional<std::size_t> TrialSession::starting_worker() const {
  if (worker_ == nullptr || worker_->is_ready()) return std::nullopt;
  return worker_->id();
}

void TrialSession::on_ready() {
  iteration_began_ = steady_now();
  std::vector<int> memories;
  memories.reserve(setup_.snapshots.size());
  for (const BufferHold& each : setup_.snapshots) memories.push_back(each->memory.descriptor());
  answer(std::exchange(setup_.start, {}), memories);
}

void TrialSession::on_output(Stream stream, std::string_view bytes) {
  if (stream == Stream::kError) error_tail_.add(bytes);
  listener_.on_output(setup_.rank, stream, bytes);
}

void TrialSession::on_message(Value message) {
  const std::string op = message.at("op").string();
  // Notifications may come at any time, and get no answer.
  if (op == "pulse" || op == "profile" || op == "warning") {
    listener_.on_notification(setup_.rank, message);
    return;
  }
  if (owes_answer_ || outcome_) refuse("It sent a message out of turn.");
  if (op == "finish") {
    on_finish(message);
    return;
  }
  owes_answer_ = true;
  if (op == "tracking") {
    emit(event::Tracking{setup_.trial});
    return;
  }
  if (op == "gather") {
    listener_.on_gather(setup_.rank, message.at("doing").string(), message["value"]);
    return;
  }
  if (op == "no_room") {
    const bool may_wait = setup_.disk_monitor->note(message.at("message").string());
    answer(Value::Map{{"op", may_wait ? "continue" : "stop"}});
    return;
  }
  if (!setup_.snapshots.empty()) {
    setup_.snapshots.clear();
    store_.serve_requests();
  }
  if (op == "report") {
    on_report(message);
  } else if (op == "save_point") {
    emit(to_save_point(setup_.trial, message));
  } else if (op == "save") {
    emit(event::Snapshotted{setup_.trial, take_pending_checkpoint(message.at("checkpoint")),
                            steady_now() - save_began_});
  } else if (op == "buffer") {
    buffer_.reset();
    waits_for_buffer_ = true;
    store_.request_buffer(message.at("bytes").count(), worker_->id(), setup_.has_peers,
                          [this](BufferHold buffer) { grant_buffer(std::move(buffer)); });
  } else {
    refuse("It sent the unknown operation {}.", preview(op));
  }
}

void TrialSession::on_report(Value& message) {
  event::Reported reported{.trial = setup_.trial,
                           .metrics = message.take("metrics"),
                           .pid = worker_->pid(),
                           .tracked = message["tracked"].is_true(),
                           .can_pause = message["can_pause"].is_true(),
                           .signalled = message["signalled"].is_true()};
  if (!reported.metrics.is_map()) refuse("Its metrics are not a dict.");
  // A manifest nests the metrics more deeply than this message does, and must still be parseable.
  if (!nests_within(reported.metrics, 4 * kMaxNesting + 10)) refuse("Its metrics nest too deeply.");
  if (!message["checkpoint"].is_null())
    reported.pending = take_pending_checkpoint(message["checkpoint"]);
  owes_answer_ = !message["last"].is_true();
  const double now = steady_now();
  reported.seconds = now - std::exchange(iteration_began_, now);
  emit(std::move(reported));
}

void TrialSession::grant_buffer(BufferHold buffer) {
  waits_for_buffer_ = false;
  buffer_ = std::move(buffer);
  if (!buffer_) {
    answer(
        Value::Map{{"op", "stream"}, {"checkpoints", Value::list_of(store_.recent_checkpoints())}});
    return;
  }
  const SharedBuffer& memory = buffer_->memory;
  answer(Value::Map{{"op", "buffer"}, {"id", buffer_->id}, {"bytes", memory.bytes().size()}},
         std::array{memory.descriptor()});
}

PendingCheckpointRef TrialSession::take_pending_checkpoint(const Value& checkpoint) {
  PendingCheckpoint pending;
  if (const Value& name = checkpoint["directory"]; !name.is_null()) {
    if (!is_plain_name(name.string())) {
      refuse("Its checkpoint {} is not directly inside the staging area.", preview(name));
    }
    pending.staged_directory = join_path(setup_.staging_area, name.string());
    pending.streamed = checkpoint["streamed"].is_true();
  }
  if (checkpoint["snapshot"].is_true()) {
    if (!buffer_) refuse("It sent a snapshot without asking for a buffer.");
    if (checkpoint["filling"].is_true()) buffer_->filling = worker_->take_descriptor();
    pending.snapshot = std::move(buffer_);
  }
  const bool in_memory = pending.snapshot && pending.staged_directory.empty();
  return {store_.add(std::move(pending)), checkpoint["cursor"], in_memory};
}

void TrialSession::on_finish(const Value& message) {
  const Value& error = message["error"];
  if (!error.is_null() && !(error.at("type").is_string() && error.at("message").is_string())) {
    refuse("Its error lacks a type or a message.");
  }
  outcome_ = error;
  returned_ = message["returned"].is_true();
  // A worker that is not reused exits now. Its session ends only when all its processes are gone,
  // because they hold its resources until then.
  if (!setup_.reuse || !message["stay"].is_true() || killed_) return;
  worker_->drain_output();
  worker_->set_listener(nullptr);
  end({.error = error});
}

void TrialSession::reply(const command::Reply& reply) {
  if (worker_ == nullptr || !owes_answer_) return;
  if (reply.error) {
    const bool storage = reply.error->kind() == ErrorKind::kStorage;
    answer(Value::Map{{"op", "error"},
                      {"kind", storage ? "storage" : "invalid"},
                      {"message", reply.error->what()}});
    return;
  }
  Value::Map message{{"op", reply.decision == Decision::kContinue ? "continue" : "stop"}};
  if (reply.decision == Decision::kStop) message.emplace_back("ended", true);
  if (reply.save) {
    message.emplace_back("save", true);
    save_began_ = steady_now();
  }
  answer(std::move(message));
}

void TrialSession::answer_gather(const Value& values) {
  if (worker_ != nullptr) answer(Value::Map{{"op", "gathered"}, {"values", values}});
}

void TrialSession::answer(const Value& message, std::span<const int> descriptors) {
  owes_answer_ = false;
  silent_since_ = steady_now();
  worker_->send(message, descriptors);
}

void TrialSession::kill() {
  if (worker_ == nullptr) return;
  killed_ = true;
  setup_.kill_worker();
}

void TrialSession::enforce_timeout(double now, double seconds, bool restart_timers) {
  if (worker_ == nullptr || owes_answer_ || killed_ || !silent_since_) return;
  if (restart_timers) silent_since_ = now;
  if (now - *silent_since_ < seconds) return;
  silent_since_.reset();
  // A worker that has finished and then hangs while it exits keeps its outcome.
  if (!outcome_) {
    outcome_ =
        Value::Map{{"type", "TimeoutError"},
                   {"module", "builtins"},
                   {"message", text("The trial reported nothing for {:g} s, its trial_timeout_s, "
                                    "and was killed.",
                                    seconds)},
                   {"output", error_tail_.text()}};
  }
  setup_.kill_worker();
}

void TrialSession::on_error(const Error& error) {
  const std::string_view lead = error.system_code() == 0
                                    ? "The trial's process broke the worker protocol."
                                    : "The driver could not serve the trial's process.";
  outcome_ = worker_failure(text("{} {}", lead, error.what()), "");
  setup_.kill_worker();
}

void TrialSession::on_ended(const ProcessExit& process_exit) {
  Value error = outcome_ ? *outcome_
                         : worker_failure(text("The trial's process {}.", process_exit.how),
                                          error_tail_.text());
  const bool killed = killed_ && !outcome_;
  if (!error.is_null()) {
    if (!outcome_ || process_exit.interrupted) error.set("interrupted", process_exit.interrupted);
    if (!killed) add_advice(error);
  }
  end({.error = std::move(error), .killed = killed});
}

void TrialSession::add_advice(Value& error) const {
  const std::string failure = failure_text(error);
  // A separate program leaves its cause only in its output.
  if (is_out_of_gpu_memory(error["type"] == "ProgramError" ? error_tail_.text() : failure)) {
    error.set("out_of_gpu_memory", true);
  }
  if (setup_.advice_on) append_advice(error, setup_.advice_on(failure));
}

void TrialSession::end(event::WorkerEnded ended) {
  ended.trial = setup_.trial;
  ended.returned = returned_;
  buffer_.reset();
  setup_.snapshots.clear();
  store_.cancel_requests(std::exchange(worker_, nullptr)->id());
  emit(std::move(ended));
}

}  // namespace waypost
