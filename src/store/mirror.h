#pragma once

#include <map>
#include <mutex>

#include "fs/bucket.h"
#include "store/manifest.h"

namespace waypost {

// Copies checkpoint directories between a bucket and its cache. In both places, a checkpoint is
// whole once it has its manifest. The filesystem and the bucket must outlive it. Several threads
// may call it at once, for different checkpoints.
class Mirror {
 public:
  enum class Accept : std::uint8_t {
    kOnlyCommitted,
    kAlsoPlain,  // A directory that has no manifest is a checkpoint too.
  };

  static constexpr std::size_t kTransferThreads = 8;

  Mirror(FileSystem& fs, Bucket& bucket) : fs_(fs), bucket_(bucket) {}

  Bucket& bucket() const { return bucket_; }
  FileSystem& local_files() const { return fs_; }
  // Uploads a checkpoint, with its manifest last. `before_manifest` may throw to abandon it.
  void upload(const std::string& directory, const std::function<void()>& before_manifest);
  // Puts a file at `path` in the bucket: by a copy inside the bucket if its bytes were uploaded
  // before, or else by calling `send`.
  void copy_or_send(const std::string& path, const FileEntry& file,
                    const std::function<void()>& send);
  // Makes the local directory a synced copy of the bucket's. Returns false if the bucket has no
  // whole checkpoint there.
  bool fetch(const std::string& directory, Accept accept = Accept::kOnlyCommitted);
  // Stops using the checkpoint's files as sources for copies inside the bucket.
  void forget(const std::string& directory);
  // Deletes a checkpoint from the bucket, or what an interrupted upload left of it. Objects that
  // its manifest does not list stay.
  void remove(const std::string& directory);
  // Deletes what an interrupted upload left, if that is nothing but a dict's tensor files.
  void remove_if_unfinished(const std::string& directory);

 private:
  FileSystem& fs_;
  Bucket& bucket_;
  std::mutex mutex_;
  // It maps each hash to the latest path uploaded with it.
  std::map<std::string, std::string> sent_;
};

}  // namespace waypost
