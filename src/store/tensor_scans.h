#pragma once

#include "store/tensor_stream.h"

// The numbers behind `waypost inspect` and `waypost diff`.
namespace waypost {

struct NonFiniteCounts {
  std::uint64_t nan = 0;
  std::uint64_t infinite = 0;
};

NonFiniteCounts count_non_finite(const TensorSource& source, const WholeTensor& tensor);

struct TensorDifference {
  // Elements of one dtype differ if their bits do, and elements of two if their values do.
  std::uint64_t differing = 0;
  std::uint64_t elements = 0;
  // How many of the differing elements are not finite on one side or both. The figures below leave
  // those out, and are absent for a dtype of fewer than 8 bits.
  std::uint64_t non_finite = 0;
  std::optional<double> largest;
  // The norm of the difference, over the norm of the first tensor.
  std::optional<double> relative;
};

// Returns nothing if the shapes differ, or if the elements of the two dtypes do not compare.
std::optional<TensorDifference> compare_tensors(const TensorSource& first_source,
                                                const WholeTensor& first,
                                                const TensorSource& second_source,
                                                const WholeTensor& second);

}  // namespace waypost
