#include "store/tensor_scans.h"

#include <algorithm>
#include <cmath>

namespace waypost {
namespace {

// The buffers for one side of a comparison.
struct ComparedChunk {
  std::string bytes;
  std::vector<double> numbers;
};

// A long double holds the square of any double.
struct SquareSums {
  long double first = 0;
  long double difference = 0;
};

void compare_chunks(const ComparedChunk& first, const ComparedChunk& second,
                    const ValueCodec& codec, bool by_bits, TensorDifference& found,
                    SquareSums& sums) {
  const std::size_t width = codec.element_bytes();
  const std::size_t parts = codec.numbers_per_element();
  double largest = found.largest.value_or(0);
  for (std::size_t element = 0; element < first.bytes.size() / width; ++element) {
    bool differs = false;
    bool is_finite = true;
    for (std::size_t i = element * parts; i < (element + 1) * parts; ++i) {
      const double a = first.numbers[i];
      const double b = second.numbers[i];
      differs = differs || (a != b && !(std::isnan(a) && std::isnan(b)));
      if (!std::isfinite(a) || !std::isfinite(b)) {
        is_finite = false;
        continue;
      }
      largest = std::max(largest, std::abs(a - b));
      const long double gap = static_cast<long double>(a) - b;
      sums.first += static_cast<long double>(a) * a;
      sums.difference += gap * gap;
    }
    if (by_bits && !differs) {
      differs =
          first.bytes.compare(element * width, width, second.bytes, element * width, width) != 0;
    }
    found.differing += differs ? 1 : 0;
    found.non_finite += differs && !is_finite ? 1 : 0;
  }
  if (parts > 0) found.largest = largest;
}

}  // namespace

NonFiniteCounts count_non_finite(const TensorSource& source, const WholeTensor& tensor) {
  NonFiniteCounts counts;
  TensorStream stream(source, tensor);
  if (!stream.codec().can_be_non_finite()) return counts;
  const std::size_t parts = stream.codec().numbers_per_element();
  std::vector<double> numbers;
  for (std::string chunk; stream.next(chunk);) {
    stream.decode(chunk, numbers);
    for (std::size_t i = 0; i < numbers.size(); i += parts) {
      const double real = numbers[i];
      const double imaginary = numbers[i + parts - 1];
      if (std::isfinite(real) && std::isfinite(imaginary)) continue;
      ++(std::isnan(real) || std::isnan(imaginary) ? counts.nan : counts.infinite);
    }
  }
  return counts;
}

std::optional<TensorDifference> compare_tensors(const TensorSource& first_source,
                                                const WholeTensor& first,
                                                const TensorSource& second_source,
                                                const WholeTensor& second) {
  TensorStream first_stream(first_source, first);
  TensorStream second_stream(second_source, second);
  const ValueCodec& codec = first_stream.codec();
  const bool by_bits = first.spec.dtype == second.spec.dtype;
  const bool by_values =
      codec.numbers_per_element() == 1 && second_stream.codec().numbers_per_element() == 1;
  if (first.spec.shape != second.spec.shape || !(by_bits || by_values)) return std::nullopt;

  TensorDifference found{.elements = first.spec.bytes() / codec.element_bytes()};
  SquareSums sums;
  ComparedChunk a;
  ComparedChunk b;
  while (first_stream.next(a.bytes) && second_stream.next(b.bytes)) {
    first_stream.decode(a.bytes, a.numbers);
    if (by_bits && a.bytes == b.bytes) {
      for (const double number : a.numbers) {
        if (std::isfinite(number)) sums.first += static_cast<long double>(number) * number;
      }
      continue;
    }
    second_stream.decode(b.bytes, b.numbers);
    compare_chunks(a, b, codec, by_bits, found, sums);
  }
  if (found.largest) {
    found.relative =
        sums.difference == 0 ? 0 : static_cast<double>(std::sqrt(sums.difference / sums.first));
  }
  return found;
}

}  // namespace waypost
