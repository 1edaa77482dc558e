#pragma once

#include <optional>
#include <string>
#include <vector>

// TensorFlow's file `checkpoint`: a CheckpointState message in protobuf's text form.
namespace waypost {

struct TensorFlowState {
  std::string newest;
  std::vector<std::string> prefixes;  // The oldest first.
  std::vector<double> timestamps;
  double last_preserved = 0;

  // Empty for anything that TensorFlow would not read as one.
  static std::optional<TensorFlowState> parse(std::string_view contents);
  std::string encode() const;
};

}  // namespace waypost
