#pragma once

#include <set>
#include <thread>

#include "store/buffer_pool.h"
#include "store/mirror.h"

namespace waypost {

// One checkpoint on its way to a bucket. The mirror must outlive it. It is not thread-safe.
class Upload {
 public:
  Upload(Mirror& mirror, std::string directory);
  ~Upload() { stop(); }
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  static bool gains_by_sending_ahead(const Mirror& mirror, const PooledBuffer& snapshot);

  const std::string& directory() const { return directory_; }
  // Starts sending the snapshot's tensor files from memory, so that the network does not wait for
  // the local write, and nothing is read back from the disk. Hold the snapshot until this upload is
  // destroyed.
  void send_ahead(const BufferHold& snapshot);
  // Sends whatever else the local directory has, and then its manifest. `before_manifest` may throw
  // to abandon the upload.
  void finish(const std::function<void()>& before_manifest);
  // Deletes what was sent ahead, for a checkpoint that will not have this name after all.
  void withdraw();

 private:
  using Transfer = std::function<void(const std::string& path, const Bucket::OnSent& on_sent)>;

  void send_snapshot(const std::shared_ptr<const SharedBuffer>& memory);
  void send(const FileEntry& file, const Transfer& transfer);
  void remove_ahead_except(const std::set<std::string>& kept);
  void stop();

  Mirror& mirror_;
  std::string directory_;
  BucketUploads::Entry progress_;
  std::atomic<bool> is_stopped_ = false;
  // These two belong to `sender_` until it is joined. A file that was never begun has no path.
  std::vector<FileEntry> ahead_;
  std::optional<Error> failure_;
  std::jthread sender_;
};

}  // namespace waypost
