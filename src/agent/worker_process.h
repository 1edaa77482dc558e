#pragma once

#include <array>

#include "agent/output_pipe.h"
#include "os/process_exit.h"
#include "waypost/error.h"
#include "worker/channel.h"

namespace waypost {

enum class Stream : std::uint8_t { kOutput, kError };

// Receives a worker's messages and output, on the poller's thread.
class WorkerListener {
 public:
  virtual ~WorkerListener() = default;
  virtual void on_ready() = 0;
  // Throws if the message breaks the protocol.
  virtual void on_message(Value message) = 0;
  // A message broke the protocol, or the system refused what it asked for.
  virtual void on_error(const Error& error) = 0;
  virtual void on_output(Stream stream, std::string_view bytes) = 0;
  // Called once all of the worker's processes are gone.
  virtual void on_ended(const ProcessExit& process_exit) = 0;
};

// The agent's handle on a worker, which consists of the worker's channel and output pipes. The
// WorkerPool owns it. The poller must outlive it, and the listener must exist for as long as it is
// set. Use it only on the poller's thread.
class WorkerProcess {
 public:
  WorkerProcess(Poller& poller, std::size_t id, std::function<void()> on_first_message)
      : poller_(poller), id_(id), on_first_message_(std::move(on_first_message)) {}

  std::size_t id() const { return id_; }
  std::int64_t pid() const { return pid_; }
  bool is_ready() const { return pid_ != 0; }
  // Opens the worker's channel, standard output and standard error, and returns its ends of them
  // for the template to install. Call it once.
  std::array<Descriptor, 3> take_ends();

  // A worker without a listener is idle.
  void set_listener(WorkerListener* listener);
  WorkerListener* listener() const { return listener_; }
  void send(const Value& message, std::span<const int> descriptors = {});
  // Returns a descriptor that came with the message that is being delivered.
  Descriptor take_descriptor() { return channel_->take_descriptor(); }
  void drain_output();
  // Delivers what the worker sent before it exited, and then calls the listener's `on_ended`.
  void end(const ProcessExit& process_exit);

 private:
  bool read_messages();
  void deliver(Value message);

  Poller& poller_;
  std::size_t id_;
  std::function<void()> on_first_message_;
  std::int64_t pid_ = 0;
  WorkerListener* listener_ = nullptr;
  std::optional<OutputPipe> output_;
  std::optional<OutputPipe> errors_;
  std::optional<Channel> channel_;
  std::optional<Poller::Watch> watch_;
};

}  // namespace waypost
