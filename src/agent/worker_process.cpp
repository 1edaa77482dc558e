#include "agent/worker_process.h"

#include "base/fail.h"
#include "base/json.h"

namespace waypost {

std::array<Descriptor, 3> WorkerProcess::take_ends() {
  for (const auto& [pipe, stream] :
       {std::pair(&output_, Stream::kOutput), std::pair(&errors_, Stream::kError)}) {
    pipe->emplace(poller_, [this, from = stream](std::string_view bytes) {
      if (listener_ != nullptr) listener_->on_output(from, bytes);
    });
  }
  auto [ours, theirs] = socket_pair();
  channel_.emplace(std::move(ours));
  watch_.emplace(poller_, channel_->descriptor(), [this] { read_messages(); });
  return {std::move(theirs), output_->take_input(), errors_->take_input()};
}

void WorkerProcess::set_listener(WorkerListener* listener) {
  listener_ = listener;
  if (listener_ != nullptr && is_ready()) listener_->on_ready();
}

void WorkerProcess::send(const Value& message, std::span<const int> descriptors) {
  // A failure is ignored: the worker has exited, and its template is about to report how.
  if (channel_) channel_->send(message, descriptors);
}

void WorkerProcess::drain_output() {
  if (output_) output_->drain();
  if (errors_) errors_->drain();
}

void WorkerProcess::end(const ProcessExit& process_exit) {
  while (watch_ && read_messages()) {
  }
  drain_output();
  if (listener_ != nullptr) std::exchange(listener_, nullptr)->on_ended(process_exit);
}

bool WorkerProcess::read_messages() {
  const bool got_more = channel_->fill();
  const bool was_ready = is_ready();
  try {
    while (std::optional<Value> message = channel_->pop()) deliver(std::move(*message));
  } catch (const Error& error) {
    watch_.reset();
    if (listener_ != nullptr) listener_->on_error(error);
  }
  // This launches other workers, and an error there is not this one's.
  if (!was_ready && is_ready()) on_first_message_();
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
  if (listener_ != nullptr) listener_->on_ready();
}

}  // namespace waypost
