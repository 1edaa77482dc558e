#include "store/reader.h"

#include "base/threads.h"
#include "os/huge_pages.h"
#include "store/restore.h"

namespace waypost {

StateReader::StateReader(ReadableFiles& files, std::string directory, Manifest manifest)
    : files_(&files), directory_(std::move(directory)), manifest_(std::move(manifest)) {
  if (!manifest_.state) return;
  state_.structure = std::move(manifest_.state->structure);
  for (const StoredTensor& tensor : manifest_.state->tensors) state_.tensors.push_back(tensor.spec);
}

void StateReader::read(std::span<char* const> destinations, VerifyScope scope,
                       std::size_t threads) const {
  if (files_ == nullptr) {
    parallel_for(destinations.size(), threads, [&](std::size_t tensor) {
      if (destinations[tensor] == nullptr) return;
      prefer_huge_pages(destinations[tensor], state_.tensors[tensor].bytes());
      state_.copy_tensor(tensor, destinations[tensor]);
    });
    return;
  }
  std::vector<bool> wanted(manifest_.files.size(), scope == VerifyScope::kAllFiles);
  for (std::size_t tensor = 0; tensor < destinations.size(); ++tensor) {
    if (destinations[tensor] != nullptr) wanted[manifest_.state->tensors[tensor].file] = true;
  }
  read_files(destinations, wanted, threads);
}

void StateReader::verify(std::span<const std::size_t> tensors, std::size_t threads) const {
  if (files_ == nullptr || tensors.empty()) return;
  std::vector<bool> wanted(manifest_.files.size());
  for (const std::size_t tensor : tensors) wanted[manifest_.state->tensors.at(tensor).file] = true;
  read_files({}, wanted, threads);
}

void StateReader::read_files(std::span<char* const> destinations, const std::vector<bool>& wanted,
                             std::size_t threads) const {
  verified_->take_offer();
  read_verified(*files_, directory_, manifest_, destinations, threads, wanted, verified_.get());
}

}  // namespace waypost
