#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/value.h"
#include "os/poller.h"
#include "waypost/error.h"

namespace waypost {

// Messages over any stream of bytes: each a line of JSON, and perhaps raw bytes after it.
// Sending never waits for the peer, so two ends that send at once cannot block each other.
class Link {
 public:
  using OnMessage = std::function<void(Value message, std::string bytes)>;

  // `on_closed` is told what was wrong with the stream, if anything. It may destroy the link, and
  // `on_message` may not.
  Link(Poller& poller, Descriptor input, Descriptor output, OnMessage on_message,
       std::function<void(const std::string& problem)> on_closed);
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // For any thread, as are the next two. It does nothing once the peer has gone.
  void send(Value message, std::string_view bytes = {});
  // Until little is left to send.
  void wait_for_room();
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
  std::size_t scanned_ = 0;      // No newline comes before this.
  std::optional<Value> header_;  // Whose bytes have yet to arrive.
  std::size_t length_ = 0;       // Of those.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> backlog_;
  std::size_t backlog_bytes_ = 0;
  bool is_over_ = false;
  std::jthread writer_;  // Started by the first backlog.
};

}  // namespace waypost
