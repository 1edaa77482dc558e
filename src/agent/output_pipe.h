#pragma once

#include <optional>
#include <string_view>

#include "os/poller.h"

namespace waypost {

// A pipe that collects another process's standard output or error. The object that represents that
// process owns it, and the poller must outlive it. Use it only on the poller's thread.
class OutputPipe {
 public:
  OutputPipe(Poller& poller, std::function<void(std::string_view bytes)> on_output);

  // Returns the write end, for the other process.
  Descriptor take_input() { return std::move(input_); }
  // Delivers what has been written so far.
  void drain();

 private:
  std::function<void(std::string_view)> on_output_;
  Descriptor input_;
  Descriptor output_;
  std::optional<Poller::Watch> watch_;
};

// Keeps the last few kilobytes of a stream, to show beside a crash. It is a plain value, and is not
// thread-safe.
class OutputTail {
 public:
  void add(std::string_view bytes);
  std::string text() const;

 private:
  std::string bytes_;
};

}  // namespace waypost
