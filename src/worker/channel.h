#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>

#include "base/descriptor.h"
#include "base/value.h"

namespace waypost {

inline constexpr int kProtocolVersion = 1;
// Where a template or worker process finds its channel, and a template its trainable.
inline constexpr int kChannelDescriptor = 3;
inline constexpr int kPayloadDescriptor = 4;
// From a worker to its agent.
inline constexpr std::size_t kMaxMessageBytes = 16U << 20U;
inline constexpr std::size_t kMaxDescriptors = 16;  // With one message.

std::pair<Descriptor, Descriptor> socket_pair();

// JSON Lines over a Unix socket. A message can bring descriptors along.
class Channel {
 public:
  explicit Channel(Descriptor socket, std::size_t max_incoming = kMaxMessageBytes)
      : socket_(std::move(socket)), max_incoming_(max_incoming) {}

  int descriptor() const { return socket_.get(); }

  // False if the peer is gone.
  bool send(const Value& message, std::span<const int> descriptors = {});
  bool send_line(std::string line, std::span<const int> descriptors = {});

  // Reads what has arrived, without waiting. False if nothing had.
  bool fill();
  // The next whole message that has been read. Throws on one that is too long or not JSON.
  std::optional<Value> pop();
  // Waits for a message, polling for `spin_seconds` before it sleeps. Empty if the peer is gone.
  std::optional<Value> receive(double spin_seconds = 0);
  Descriptor take_descriptor();
  bool closed() const { return closed_; }

 private:
  bool read_some(int flags);

  Descriptor socket_;
  std::size_t max_incoming_;
  std::string incoming_;
  std::size_t scanned_ = 0;  // No newline comes before this.
  std::deque<Descriptor> descriptors_;
  bool closed_ = false;
};

}  // namespace waypost
