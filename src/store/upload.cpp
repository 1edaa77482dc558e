#include "store/upload.h"

#include <fcntl.h>

#include <algorithm>

#include "base/fail.h"
#include "base/threads.h"
#include "fs/files.h"
#include "store/snapshot.h"
#include "store/tensor_files.h"

namespace waypost {
namespace {

// A smaller state is written in less time than it takes to ask the bucket who the owner is.
constexpr std::uint64_t kLeastAheadBytes = 8U << 20U;

// A request that is given up may go on reading the snapshot. It gets a mapping of its own where
// that is possible, so that it does not keep the buffer from the trials that wait for one.
std::shared_ptr<const SharedBuffer> lasting_memory(const BufferHold& snapshot) {
  const std::size_t size = snapshot->contents().size();
  Descriptor descriptor(::fcntl(snapshot->memory.descriptor(), F_DUPFD_CLOEXEC, 0));
  if (!descriptor.valid()) return {snapshot, &snapshot->memory};
  return std::make_shared<const SharedBuffer>(std::move(descriptor), size);
}

}  // namespace

Upload::Upload(Mirror& mirror, std::string directory)
    : mirror_(mirror),
      directory_(std::move(directory)),
      progress_(mirror.bucket().uploads(), mirror.bucket().url_of(directory_)) {}

bool Upload::gains_by_sending_ahead(const Mirror& mirror, const PooledBuffer& snapshot) {
  return mirror.bucket().can_put_parts() && snapshot.contents().size() >= kLeastAheadBytes;
}

void Upload::send_ahead(const BufferHold& snapshot) {
  const std::shared_ptr<const SharedBuffer> memory = lasting_memory(snapshot);
  sender_ =
      background_thread([this, memory] { failure_ = error_of([&] { send_snapshot(memory); }); });
}

void Upload::send_snapshot(const std::shared_ptr<const SharedBuffer>& memory) {
  const StateView state = read_snapshot({memory->bytes().data(), memory->bytes().size()});
  std::vector<TensorFile> files = plan_tensor_files(state);
  // The largest files go first, so that the threads finish together.
  std::ranges::stable_sort(files, std::greater(), &TensorFile::size);
  for (const TensorFile& file : files) progress_.expect(file.size);
  ahead_.resize(files.size());
  parallel_for(files.size(), Mirror::kTransferThreads, [&](std::size_t i) {
    if (is_stopped_) return;
    const auto owned = std::make_shared<const std::pair<TensorFile, std::shared_ptr<const void>>>(
        files[i], memory);
    const TensorFileContents contents(state, owned->first);
    ahead_[i] = contents.entry();
    send(ahead_[i], [&](const std::string& path, const Bucket::OnSent& on_sent) {
      mirror_.bucket().put_parts(path, {contents.parts(), owned}, on_sent);
    });
  });
}

void Upload::send(const FileEntry& file, const Transfer& transfer) {
  std::uint64_t counted = 0;
  // A retry begins again from 0, and its bytes count only once.
  const Bucket::OnSent on_sent = [&](std::uint64_t bytes) {
    bytes = std::min(bytes, file.size);
    if (bytes > counted) progress_.count_sent(bytes - std::exchange(counted, bytes));
  };
  const std::string path = join_path(directory_, file.path);
  mirror_.copy_or_send(path, file, [&] { transfer(path, on_sent); });
  on_sent(file.size);
}

void Upload::finish(const std::function<void()>& before_manifest) {
  if (sender_.joinable()) sender_.join();
  if (failure_) throw Error(*failure_);
  std::map<std::string_view, std::string_view> hashes_ahead;
  for (const FileEntry& file : ahead_) hashes_ahead[file.path] = file.xxh3;
  const std::optional<Manifest> manifest = read_manifest(mirror_.local_files(), directory_);
  if (!manifest && !ahead_.empty()) {
    fail(ErrorKind::kStorage, "{} was removed from the cache while it was uploaded.", directory_);
  }
  std::map<std::string_view, const FileEntry*> listed;
  if (manifest) {
    for (const FileEntry& file : manifest->files) listed[file.path] = &file;
  }
  std::vector<FileEntry> files;
  std::set<std::string> sent;
  walk_tree(mirror_.local_files(), directory_,
            [&](const std::string& relative, const FileInfo& info) {
              if (info.kind != FileKind::kFile || relative == kManifestName) return true;
              const FileEntry file = listed.contains(relative)
                                         ? *listed[relative]
                                         : FileEntry{.path = relative, .size = info.size};
              if (hashes_ahead.contains(relative) && hashes_ahead[relative] == file.xxh3) {
                sent.insert(relative);
              } else {
                files.push_back(file);
                progress_.expect(file.size);
              }
              return true;
            });
  remove_ahead_except(sent);
  Bucket& bucket = mirror_.bucket();
  parallel_for(files.size(), Mirror::kTransferThreads, [&](std::size_t i) {
    send(files[i], [&](const std::string& path, const Bucket::OnSent& on_sent) {
      bucket.upload(path, files[i].size, on_sent);
    });
  });
  before_manifest();
  if (manifest) bucket.upload(join_path(directory_, kManifestName));
}

void Upload::withdraw() {
  stop();
  remove_ahead_except({});
}

void Upload::remove_ahead_except(const std::set<std::string>& kept) {
  std::vector<std::string> paths;
  for (const FileEntry& file : ahead_) {
    if (file.path.empty() || kept.contains(file.path)) continue;
    paths.push_back(join_path(directory_, file.path));
  }
  if (!paths.empty()) mirror_.forget(directory_);
  mirror_.bucket().remove(paths);
}

void Upload::stop() {
  is_stopped_ = true;
  if (sender_.joinable()) sender_.join();
}

}  // namespace waypost
