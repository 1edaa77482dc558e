#pragma once

#include <optional>
#include <string>
#include <vector>

namespace waypost {

// TensorFlow's file `checkpoint`, which is a CheckpointState message in protobuf's text form. It is
// a plain value.
struct TensorFlowState {
  std::string newest;
  std::vector<std::string> prefixes;  // The oldest comes first.
  std::vector<double> timestamps;
  double last_preserved = 0;

  // Returns nothing for text that TensorFlow would not read as a state file.
  static std::optional<TensorFlowState> parse(std::string_view contents);
  std::string encode() const;
};

}  // namespace waypost
