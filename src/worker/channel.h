#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>

#include "base/descriptor.h"
#include "base/value.h"

namespace waypost {

inline constexpr int kProtocolVersion = 1;
// The descriptor on which a template or a worker finds its channel.
inline constexpr int kChannelDescriptor = 3;
// The descriptor on which a template finds its trainable.
inline constexpr int kPayloadDescriptor = 4;
// The longest message that a worker may send to its agent.
inline constexpr std::size_t kMaxMessageBytes = 16U << 20U;
// The most descriptors that one message can carry.
inline constexpr std::size_t kMaxDescriptors = 16;

std::pair<Descriptor, Descriptor> socket_pair();

// Sends and receives JSON Lines over a Unix socket, which it owns. A message can carry descriptors.
// One thread may send while another receives, but it is not otherwise thread-safe.
class Channel {
 public:
  explicit Channel(Descriptor socket, std::size_t max_incoming = kMaxMessageBytes)
      : socket_(std::move(socket)), max_incoming_(max_incoming) {}

  int descriptor() const { return socket_.get(); }

  // Returns false if the peer is gone.
  bool send(const Value& message, std::span<const int> descriptors = {});
  bool send_line(std::string line, std::span<const int> descriptors = {});

  // Reads what has arrived, without waiting. Returns false if nothing had.
  bool fill();
  // Returns the next whole message that has been read. Throws if it is too long or is not JSON.
  std::optional<Value> pop();
  // Waits for a message, polling for `spin_seconds` before it sleeps. Returns nothing if the peer
  // is gone.
  std::optional<Value> receive(double spin_seconds = 0);
  Descriptor take_descriptor();
  bool closed() const { return closed_; }

 private:
  bool read_some(int flags);

  Descriptor socket_;
  std::size_t max_incoming_;
  std::string incoming_;
  std::size_t scanned_ = 0;  // No newline comes before this offset in incoming_.
  std::deque<Descriptor> descriptors_;
  bool closed_ = false;
};

}  // namespace waypost
