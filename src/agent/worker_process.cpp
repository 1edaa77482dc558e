#include "agent/worker_process.h"

#include "base/fail.h"
#include "base/json.h"

namespace waypost {

WorkerProcess::WorkerProcess(Poller& poller, std::size_t id, std::function<void()> on_first_message)
    : id_(id),
      on_first_message_(std::move(on_first_message)),
      output_(poller,
              [this](std::string_view bytes) {
                if (listener_ != nullptr) listener_->on_output(Stream::kOutput, bytes);
              }),
      errors_(poller, [this](std::string_view bytes) {
        if (listener_ != nullptr) listener_->on_output(Stream::kError, bytes);
      }) {
  auto [ours, theirs] = socket_pair();
  far_end_ = std::move(theirs);
  channel_.emplace(std::move(ours));
  watch_.emplace(poller, channel_->descriptor(), [this] { read_messages(); });
}

std::array<Descriptor, 3> WorkerProcess::take_ends() {
  return {std::move(far_end_), output_.take_input(), errors_.take_input()};
}

void WorkerProcess::set_listener(WorkerListener* listener) {
  listener_ = listener;
  if (listener_ != nullptr && is_ready()) listener_->on_ready();
}

void WorkerProcess::send(const Value& message, std::span<const int> descriptors) {
  // A failure is ignored: the worker has exited, and its template is about to report how.
  channel_->send(message, descriptors);
}

void WorkerProcess::drain_output() {
  output_.drain();
  errors_.drain();
}

void WorkerProcess::end(const ProcessExit& process_exit) {
  while (watch_ && read_messages()) {
  }
  drain_output();
  if (listener_ != nullptr) std::exchange(listener_, nullptr)->on_ended(process_exit);
}

bool WorkerProcess::read_messages() {
  const bool got_more = channel_->fill();
  try {
    while (std::optional<Value> message = channel_->pop()) deliver(std::move(*message));
  } catch (const Error& error) {
    watch_.reset();
    if (listener_ != nullptr) listener_->on_protocol_error(error.what());
  }
  if (channel_->closed()) watch_.reset();
  return got_more;
}

void WorkerProcess::deliver(Value message) {
  if (is_ready()) {
    if (listener_ != nullptr) listener_->on_message(std::move(message));
    return;
  }
  if (message.at("op") != "ready" || message.at("protocol") != kProtocolVersion ||
      message.at("pid").integer() <= 1) {
    refuse("Expected a greeting in protocol {}, got {}.", kProtocolVersion, preview(message));
  }
  pid_ = message.at("pid").integer();
  on_first_message_();
  if (listener_ != nullptr) listener_->on_ready();
}

}  // namespace waypost
