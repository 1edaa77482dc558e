#pragma once

#include <optional>
#include <string_view>

#include "os/poller.h"

namespace waypost {

// Collects what another process writes to its standard output or error.
class OutputPipe {
 public:
  OutputPipe(Poller& poller, std::function<void(std::string_view bytes)> on_output);

  // The end for the other process.
  Descriptor take_input() { return std::move(input_); }
  // Delivers what has been written so far.
  void drain();

 private:
  std::function<void(std::string_view)> on_output_;
  Descriptor input_;
  Descriptor output_;
  std::optional<Poller::Watch> watch_;
};

// The last few kilobytes of a stream, to show beside a crash.
class OutputTail {
 public:
  void add(std::string_view bytes);
  std::string text() const;

 private:
  std::string bytes_;
};

}  // namespace waypost
