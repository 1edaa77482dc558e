#pragma once

#include "store/source.h"
#include "store/tensor_means.h"

// These functions write checkpoints to paths that the user chooses, outside any store.
namespace waypost {

// Writes the source into `target`. It replaces files of the same names and an earlier export's
// dict, and leaves everything else.
void export_source(FileSystem& fs, const CheckpointSource& source, const std::string& target);

// Writes the tensors as one safetensors file, which appears whole or not at all.
void export_tensors(FileSystem& fs, std::span<const TensorMean> tensors, const std::string& path);

}  // namespace waypost
