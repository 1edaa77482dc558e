#pragma once

#include <array>

#include "agent/output_pipe.h"
#include "os/process_exit.h"
#include "worker/channel.h"

namespace waypost {

enum class Stream : std::uint8_t { kOutput, kError };

// Whoever is using a worker.
class WorkerListener {
 public:
  virtual ~WorkerListener() = default;
  virtual void on_ready() = 0;
  // Throws if the message breaks the protocol.
  virtual void on_message(Value message) = 0;
  virtual void on_protocol_error(const std::string& problem) = 0;
  virtual void on_output(Stream stream, std::string_view bytes) = 0;
  // No process of the worker is left.
  virtual void on_ended(const ProcessExit& ending) = 0;
};

// The agent's end of a worker: its channel and its output.
class WorkerProcess {
 public:
  WorkerProcess(Poller& poller, std::size_t id, std::function<void()> on_first_message);

  std::size_t id() const { return id_; }
  std::int64_t pid() const { return pid_; }
  bool is_ready() const { return pid_ != 0; }
  // Its channel, standard output and standard error, for the template to install.
  std::array<Descriptor, 3> take_ends();

  // Null while it is idle.
  void set_listener(WorkerListener* listener);
  WorkerListener* listener() const { return listener_; }
  void send(const Value& message, std::span<const int> descriptors = {});
  // One that came with the message being delivered.
  Descriptor take_descriptor() { return channel_->take_descriptor(); }
  void drain_output();
  // Delivers what it sent before it died, then its end.
  void end(const ProcessExit& ending);

 private:
  bool read_messages();
  void deliver(Value message);

  std::size_t id_;
  std::function<void()> on_first_message_;
  std::int64_t pid_ = 0;
  WorkerListener* listener_ = nullptr;
  OutputPipe output_;
  OutputPipe errors_;
  Descriptor far_end_;
  std::optional<Channel> channel_;
  std::optional<Poller::Watch> watch_;
};

}  // namespace waypost
