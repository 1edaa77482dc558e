#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/value.h"
#include "os/poller.h"
#include "waypost/error.h"

namespace waypost {

// Carries messages over any byte stream. Each message is a line of JSON, optionally followed by raw
// bytes. Sending never waits for the peer, so two ends that send at once cannot block each other.
//
// It owns its descriptors, and the poller must outlive it. The callbacks run on the poller's
// thread, which must also be the one to destroy it while the poller runs. Any thread may call
// `send`, `wait_for_short_backlog` and `flush`.
class Link {
 public:
  using OnMessage = std::function<void(Value message, std::string bytes)>;

  // `on_closed` receives what was wrong with the stream, or an empty string. It may destroy the
  // link, but `on_message` may not.
  Link(Poller& poller, Descriptor input, Descriptor output, OnMessage on_message,
       std::function<void(const std::string& problem)> on_closed);
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // Does nothing once the peer has gone.
  void send(Value message, std::string_view bytes = {});
  // Blocks until little is left to send. A sender of bulk data calls it to bound the memory used.
  void wait_for_short_backlog();
  // Blocks until everything is sent, for at most `seconds`.
  void flush(double seconds);

 private:
  void read();
  std::optional<Error> deliver();
  std::size_t write_some(std::string_view bytes);
  void write_backlog();

  Descriptor input_;
  Descriptor output_;
  OnMessage on_message_;
  std::function<void(const std::string&)> on_closed_;
  std::optional<Poller::Watch> watch_;
  std::string incoming_;
  std::size_t scanned_ = 0;         // No newline comes before this offset in incoming_.
  std::optional<Value> header_;     // A message whose raw bytes have yet to arrive.
  std::size_t attached_bytes_ = 0;  // How many raw bytes follow header_.

  std::mutex mutex_;  // Guards the writes to output_, the backlog, is_closed_ and writer_.
  std::condition_variable changed_;
  std::deque<std::string> backlog_;
  std::size_t backlog_bytes_ = 0;
  bool is_closed_ = false;
  std::jthread writer_;  // It starts when there first is a backlog.
};

}  // namespace waypost
