#include "worker/channel.h"

#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/clock.h"
#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

struct alignas(cmsghdr) ControlSpace {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

}  // namespace

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_system("create a socket for a worker");
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool Channel::send(const Value& message, std::span<const int> descriptors) {
  return send_line(to_json(message), descriptors);
}

bool Channel::send_line(std::string line, std::span<const int> descriptors) {
  line += '\n';
  for (std::size_t sent = 0; sent < line.size();) {
    iovec part{line.data() + sent, line.size() - sent};
    msghdr header{.msg_iov = &part, .msg_iovlen = 1};
    ControlSpace control;
    if (sent == 0 && !descriptors.empty()) {
      header.msg_control = control.bytes.data();
      header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
      cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
      std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
    }
    const ssize_t count = ::sendmsg(socket_.get(), &header, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) return false;
    if (count < 0) fail_system("send a message to another process");
    sent += static_cast<std::size_t>(count);
  }
  return true;
}

bool Channel::read_some(int flags) {
  if (closed_) return false;
  std::array<char, 1U << 15U> chunk;  // NOLINT(*-member-init): zeroing it would cost every report.
  iovec part{chunk.data(), chunk.size()};
  ControlSpace control;
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const ssize_t count = ::recvmsg(socket_.get(), &header, flags | MSG_CMSG_CLOEXEC);
  if (count <= 0) {
    closed_ = count == 0 || (errno != EAGAIN && errno != EINTR);
    return false;
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      descriptors_.emplace_back(number);
    }
  }
  incoming_.append(chunk.data(), static_cast<std::size_t>(count));
  return true;
}

bool Channel::fill() { return read_some(MSG_DONTWAIT); }

std::optional<Value> Channel::pop() {
  const std::size_t end = incoming_.find('\n', scanned_);
  if (std::min(end, incoming_.size()) > max_incoming_) {
    incoming_.clear();
    scanned_ = 0;
    refuse("A message is longer than {}.", readable_bytes(static_cast<double>(max_incoming_)));
  }
  if (end == std::string::npos) {
    scanned_ = incoming_.size();
    return std::nullopt;
  }
  const std::string line = incoming_.substr(0, end);
  incoming_.erase(0, end + 1);
  scanned_ = 0;
  return parse_json(line);
}

std::optional<Value> Channel::receive(double spin_seconds) {
  const double spin_until = system_clock().steady() + spin_seconds;
  for (;;) {
    if (std::optional<Value> message = pop()) return message;
    if (closed_) return std::nullopt;
    if (system_clock().steady() >= spin_until) {
      read_some(0);
    } else if (!fill()) {
      sched_yield();
    }
  }
}

Descriptor Channel::take_descriptor() {
  if (descriptors_.empty()) fail_system("receive a file descriptor", EMFILE);
  Descriptor first = std::move(descriptors_.front());
  descriptors_.pop_front();
  return first;
}

}  // namespace waypost
