#pragma once

#include "store/manifest.h"
#include "store/verified_files.h"

namespace waypost {

// Which files a read verifies.
enum class VerifyScope : std::uint8_t { kAllFiles, kFilesRead };

// Loads a checkpoint's dict, in the same way from files and from memory. The caller keeps the
// files, or the state's memory, alive. It is thread-safe.
class StateReader {
 public:
  StateReader(ReadableFiles& files, std::string directory, Manifest manifest);
  explicit StateReader(StateView state) : state_(std::move(state)) {}

  // Returns null if the checkpoint is in memory.
  const Manifest* manifest() const { return files_ != nullptr ? &manifest_ : nullptr; }
  // Returns a null value if the checkpoint holds no dict.
  const Value& structure() const { return state_.structure; }
  const std::vector<TensorSpec>& tensors() const { return state_.tensors; }

  // Copies tensor i to destinations[i], unless that is null. Files are verified as they are read,
  // unless this reader or a verify_checkpoint just before it has done so.
  void read(std::span<char* const> destinations, VerifyScope scope, std::size_t threads) const;
  // Checks the files that hold these tensors.
  void verify(std::span<const std::size_t> tensors, std::size_t threads) const;

 private:
  void read_files(std::span<char* const> destinations, const std::vector<bool>& wanted,
                  std::size_t threads) const;

  ReadableFiles* files_ = nullptr;
  std::string directory_;
  Manifest manifest_;
  StateView state_;  // It has no data if the checkpoint is in files.
  std::shared_ptr<VerifiedFiles> verified_ = std::make_shared<VerifiedFiles>();
};

}  // namespace waypost
