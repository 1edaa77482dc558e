#include "cluster/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/fail.h"
#include "base/json.h"
#include "base/threads.h"

namespace waypost {
namespace {

constexpr std::string_view kLengthKey = "followed_by";
constexpr std::size_t kMaxPartBytes = 256U << 20U;
constexpr std::size_t kShortBacklogBytes = 32U << 20U;
constexpr int kWriterPollMs = 50;

}  // namespace

Link::Link(Poller& poller, Descriptor input, Descriptor output, OnMessage on_message,
           std::function<void(const std::string&)> on_closed)
    : input_(std::move(input)),
      output_(std::move(output)),
      on_message_(std::move(on_message)),
      on_closed_(std::move(on_closed)) {
  for (const int end : {input_.get(), output_.get()}) {
    ::fcntl(end, F_SETFL, ::fcntl(end, F_GETFL) | O_NONBLOCK);
  }
  watch_.emplace(poller, input_.get(), [this] { read(); });
}

Link::~Link() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  changed_.notify_all();
  // Unlike close, this reaches the peer even if a fork of this process holds the descriptor.
  ::shutdown(output_.get(), SHUT_RDWR);
}

void Link::read() {
  thread_local std::vector<char> chunk(1U << 20U);
  const ssize_t count = ::read(input_.get(), chunk.data(), chunk.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  std::optional<Error> error;
  if (count > 0) {
    incoming_.append(chunk.data(), static_cast<std::size_t>(count));
    error = deliver();
    if (!error) return;
  }
  watch_.reset();
  const auto on_closed = on_closed_;
  on_closed(error ? error->what() : "");
}

// Returns an error if the stream is malformed. An exception from `on_message` passes through.
std::optional<Error> Link::deliver() {
  std::size_t used = 0;
  for (;;) {
    if (!header_) {
      const std::size_t end = incoming_.find('\n', std::max(used, scanned_));
      if (end == std::string::npos) break;
      std::optional<Error> error = error_of([&] {
        header_ = parse_json(std::string_view(incoming_).substr(used, end - used));
        attached_bytes_ = (*header_)[kLengthKey].optional_count().value_or(0);
      });
      if (error) return error;
      used = end + 1;
    }
    const std::size_t with_newline = attached_bytes_ > 0 ? attached_bytes_ + 1 : 0;
    if (incoming_.size() - used < with_newline) break;
    std::string bytes = incoming_.substr(used, attached_bytes_);
    used += with_newline;
    on_message_(*std::exchange(header_, std::nullopt), std::move(bytes));
  }
  incoming_.erase(0, used);
  scanned_ = header_ ? 0 : incoming_.size();
  if (incoming_.size() <= kMaxPartBytes) return std::nullopt;
  return Error(ErrorKind::kInvalid,
               text("A message is longer than {}.", readable_bytes(kMaxPartBytes)));
}

void Link::send(Value message, std::string_view bytes) {
  if (!bytes.empty()) message.set(kLengthKey, bytes.size());
  std::string frame = to_json(message) + '\n';
  // The newline is for srun, which holds a line back until it is whole.
  if (!bytes.empty()) frame.append(bytes) += '\n';
  const std::scoped_lock lock(mutex_);
  if (backlog_.empty()) frame.erase(0, write_some(frame));
  if (frame.empty() || is_closed_) return;
  backlog_bytes_ += frame.size();
  backlog_.push_back(std::move(frame));
  if (!writer_.joinable()) writer_ = background_thread([this] { write_backlog(); });
  changed_.notify_all();
}

// The caller must hold mutex_.
std::size_t Link::write_some(std::string_view bytes) {
  ssize_t count = ::send(output_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0 && errno == ENOTSOCK) count = ::write(output_.get(), bytes.data(), bytes.size());
  if (count < 0 && errno != EAGAIN && errno != EINTR) is_closed_ = true;
  return count < 0 ? 0 : static_cast<std::size_t>(count);
}

void Link::write_backlog() {
  std::unique_lock lock(mutex_);
  for (std::size_t sent = 0; !is_closed_; changed_.notify_all()) {
    changed_.wait(lock, [this] { return is_closed_ || !backlog_.empty(); });
    if (is_closed_) break;
    sent += write_some(std::string_view(backlog_.front()).substr(sent));
    if (sent == backlog_.front().size()) {
      backlog_bytes_ -= std::exchange(sent, 0);
      backlog_.pop_front();
      continue;
    }
    lock.unlock();
    pollfd writable{output_.get(), POLLOUT, 0};
    ::poll(&writable, 1, kWriterPollMs);
    lock.lock();
  }
}

void Link::wait_for_short_backlog() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return is_closed_ || backlog_bytes_ < kShortBacklogBytes; });
}

void Link::flush(double seconds) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                    [this] { return is_closed_ || backlog_.empty(); });
}

}  // namespace waypost
