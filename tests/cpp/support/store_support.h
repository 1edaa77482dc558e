#pragma once

#include "base/random.h"
#include "store/restore.h"
#include "store/snapshot.h"
#include "store/store.h"
#include "support/memory_filesystem.h"
#include "support/support.h"

namespace waypost {

// A state of byte tensors, and the memory behind it. Only the first tensor depends on `version`.
struct Bytes {
  explicit Bytes(const std::vector<std::size_t>& sizes, std::size_t version = 0) {
    for (const std::size_t size : sizes) {
      Random random = Random(tensors.size()).fork(tensors.empty() ? version : 0);
      std::string& tensor = tensors.emplace_back(size, '\0');
      for (std::size_t i = 0; i < size; i += 1021) tensor[i] = static_cast<char>(random.bits());
    }
    for (const std::string& tensor : tensors) {
      const auto size = static_cast<std::int64_t>(tensor.size());
      state.tensors.push_back({text("t{}", state.data.size()), "bytes", "U8", {size}});
      state.data.emplace_back(tensor);
    }
  }

  PendingCheckpoint snapshot(BufferPool& pool) const {
    const SnapshotPlan plan(state);
    PendingCheckpoint pending{.snapshot = pool.try_acquire(plan.bytes(), 1)};
    plan.copy_into(pending.snapshot->memory, 3);
    return pending;
  }

  std::vector<std::string> tensors;
  StateView state{.structure = Value::Map{{"step", 3}}};
};

inline std::vector<std::string> load_tensors(FileSystem& fs, const std::string& directory) {
  const Manifest manifest = require_manifest(fs, directory);
  std::vector<std::string> tensors;
  for (const StoredTensor& tensor : manifest.state.value_or(StoredState()).tensors) {
    tensors.emplace_back(tensor.spec.bytes(), '?');
  }
  std::vector<char*> destinations;
  destinations.reserve(tensors.size());
  for (std::string& tensor : tensors) destinations.push_back(tensor.data());
  read_verified(fs, directory, manifest, destinations, 2);
  return tensors;
}

// A fixture with a store in the layout of an experiment.
class StoreTest : public testing::Test {
 protected:
  void SetUp() override {
    make_directories(fs, parent);
    store.sweep();
  }

  PendingCheckpoint pending_of(const Bytes& bytes) { return bytes.snapshot(pool); }
  std::string commit(const PendingCheckpoint& pending, std::size_t id = 0) {
    return join_path(parent, store.commit(pending, parent, id, Value::Map{{"id", id}}).name);
  }
  std::vector<std::string> load(const std::string& directory) {
    return load_tensors(fs, directory);
  }
  std::string damage(const std::string& directory) {
    return message_of(ErrorKind::kDamaged, [&] { verify_checkpoint(fs, directory, 1); });
  }

  MemoryFileSystem fs;
  FakeClock clock;
  BufferPool pool{1U << 30U};
  std::string parent = "/run/trials/a";
  Store store{fs, clock, "/run", {[] {}, [] {}}};
};

}  // namespace waypost
