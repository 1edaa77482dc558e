#pragma once

#include "store/tensor_files.h"
#include "store/tensor_stream.h"

// Writes tensors that are made from stored ones, a chunk at a time.
namespace waypost {

// The weighted mean of tensors of one dtype and shape. The mean of one tensor is its copy, whatever
// its dtype. The sources must outlive it.
struct TensorMean {
  struct Term {
    const TensorSource* source = nullptr;
    WholeTensor tensor;
    double weight = 1;  // It is positive and finite.
  };

  std::string name;
  std::vector<Term> terms;
};

// Returns a state that has the means' specs, and no data.
StateView outline_of(std::span<const TensorMean> means);

// Fills an empty file as `plan` says, and returns its hash.
std::string write_means(File& file, const TensorFile& plan, std::span<const TensorMean> means);

// Makes an empty directory a checkpoint in which {"$tensor": i} is means[i]. It syncs nothing.
void write_checkpoint_of_means(FileSystem& fs, const std::string& directory, Value structure,
                               std::span<const TensorMean> means, std::size_t threads);

}  // namespace waypost
