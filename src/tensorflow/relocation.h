#pragma once

#include <string>

#include "fs/filesystem.h"

namespace waypost {

enum class PathStyle : std::uint8_t { kRelative, kAbsolute };

// Rewrites TensorFlow's state files under `directory` to name the data files beside them, instead
// of the paths where they were first written. Throws if a state file directly in `directory` lacks
// the data of its newest entry. A deeper state file that lacks it is left alone.
// So is a file that only has the name of a state file, or is too large to be one.
void relocate_tensorflow_states(FileSystem& fs, const std::string& directory, PathStyle style);

// The StagingHook for a checkpoint's files. It makes the paths relative, so that the checkpoint can
// be moved.
void make_tensorflow_states_relative(FileSystem& fs, const std::string& directory);

}  // namespace waypost
