#include "store/tensor_means.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/hash.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/source.h"

namespace waypost {
namespace {

// Scales the weights to a sum of less than 1, so that no sum of finite numbers overflows. A power
// of two keeps the products exact.
std::vector<double> scaled_weights(const TensorMean& mean) {
  const double largest = std::ranges::max(mean.terms, {}, &TensorMean::Term::weight).weight;
  const int shift = std::ilogb(largest) + std::ilogb(static_cast<double>(mean.terms.size())) + 2;
  std::vector<double> weights;
  weights.reserve(mean.terms.size());
  for (const TensorMean::Term& term : mean.terms)
    weights.push_back(std::ldexp(term.weight, -shift));
  return weights;
}

void stream_mean(const TensorMean& mean, const std::function<void(std::string_view)>& take) {
  const TensorSpec& spec = mean.terms.front().tensor.spec;
  std::deque<TensorStream> streams;
  for (const TensorMean::Term& term : mean.terms) {
    if (term.tensor.spec.dtype != spec.dtype || term.tensor.spec.shape != spec.shape) {
      refuse("The tensors of '{}' differ in dtype or shape.", mean.name);
    }
    streams.emplace_back(*term.source, term.tensor);
  }
  const std::vector<double> weights = scaled_weights(mean);
  const ValueCodec& codec = streams.front().codec();
  std::string first;
  std::string other;
  std::vector<double> sums;
  std::vector<double> numbers;
  while (streams.front().next(first)) {
    // While the chunks are the same, as those of a frozen layer are, only their weights are added.
    bool is_same = true;
    double total = weights.front();
    for (std::size_t term = 1; term < streams.size(); ++term) {
      streams[term].next(other);
      if (is_same && other != first) {
        if (!codec.can_encode()) {
          refuse(
              "'{}' differs between the checkpoints, and its dtype {} is too coarse to average. "
              "Average the weights from before they were quantized.",
              mean.name, spec.dtype);
        }
        is_same = false;
        streams.front().decode(first, sums);
        for (double& sum : sums) sum *= total;
      }
      const double weight = weights[term];
      total += weight;
      if (is_same) continue;
      streams[term].decode(other, numbers);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weight * numbers[i];
    }
    if (!is_same) {
      for (double& sum : sums) sum /= total;
      codec.encode(sums, first.data());
    }
    take(first);
  }
}

}  // namespace

StateView outline_of(std::span<const TensorMean> means) {
  StateView state;
  for (const TensorMean& mean : means) {
    if (mean.terms.empty()) refuse("'{}' is the mean of nothing.", mean.name);
    state.tensors.push_back(mean.terms.back().tensor.spec);
    state.tensors.back().name = mean.name;
  }
  return state;
}

std::string write_means(File& file, const TensorFile& plan, std::span<const TensorMean> means) {
  Hasher hasher;
  const auto take = [&](std::string_view bytes) {
    hasher.update(bytes);
    file.append(bytes);
  };
  take(plan.header);
  for (const std::size_t tensor : plan.tensors) stream_mean(means[tensor], take);
  return hasher.digest().hex();
}

void write_checkpoint_of_means(FileSystem& fs, const std::string& directory, Value structure,
                               std::span<const TensorMean> means, std::size_t threads) {
  StateView state = outline_of(means);
  state.structure = std::move(structure);
  const std::vector<TensorFile> plans = plan_tensor_files(state);
  Manifest manifest{.state = locate_tensors(state, plans, 0)};
  manifest.files.resize(plans.size());
  parallel_for(plans.size(), threads, [&](std::size_t i) {
    const std::unique_ptr<File> file = create_new(fs, join_path(directory, plans[i].name));
    manifest.files[i] = {plans[i].name, plans[i].size, write_means(*file, plans[i], means)};
  });
  write_manifest(fs, directory, manifest);
}

}  // namespace waypost
