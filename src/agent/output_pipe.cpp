#include "agent/output_pipe.h"

#include <fcntl.h>

#include <array>

#include "base/fail.h"

namespace waypost {
namespace {

constexpr std::size_t kTailBytes = 8192;

}  // namespace

OutputPipe::OutputPipe(Poller& poller, std::function<void(std::string_view)> on_output)
    : on_output_(std::move(on_output)) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_system("create a pipe for a worker");
  output_ = Descriptor(ends[0]);
  input_ = Descriptor(ends[1]);
  ::fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  watch_.emplace(poller, output_.get(), [this] { drain(); });
}

void OutputPipe::drain() {
  // One read empties a pipe of the usual size. Reading only once stops a flood of output from
  // starving the event loop.
  thread_local std::vector<char> chunk(1U << 20U);
  const ssize_t count = ::read(output_.get(), chunk.data(), chunk.size());
  if (count == 0) watch_.reset();
  if (count > 0) on_output_({chunk.data(), static_cast<std::size_t>(count)});
}

void OutputTail::add(std::string_view bytes) {
  bytes_ += bytes;
  if (bytes_.size() > kTailBytes) bytes_.erase(0, bytes_.size() - kTailBytes);
}

std::string OutputTail::text() const {
  const std::size_t whole_lines = bytes_.size() == kTailBytes ? bytes_.find('\n') + 1 : 0;
  return std::string(trim(std::string_view(bytes_).substr(whole_lines)));
}

}  // namespace waypost
