#pragma once

#include <string>

#include "fs/filesystem.h"

namespace waypost {

enum class Paths : std::uint8_t { kRelative, kAbsolute };

// Makes TensorFlow's state files under `directory` name the data files beside them, and not those
// of wherever they were written. Throws if one directly in it lacks the data of its newest entry;
// deeper down, such a one is left alone.
void relocate_tensorflow_states(FileSystem& fs, const std::string& directory, Paths paths);

}  // namespace waypost
