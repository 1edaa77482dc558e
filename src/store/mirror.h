#pragma once

#include <map>
#include <mutex>

#include "fs/bucket.h"
#include "store/manifest.h"

namespace waypost {

// Carries checkpoint directories between a bucket and its cache. There as here, one is whole once
// it has its manifest. Safe to call from several threads, for different checkpoints.
class Mirror {
 public:
  Mirror(FileSystem& fs, Bucket& bucket) : fs_(fs), bucket_(bucket) {}

  Bucket& bucket() const { return bucket_; }
  // A file that was sent before is copied inside the bucket. `before_manifest` may throw.
  void upload(const std::string& directory, const std::function<void()>& before_manifest);
  // Makes the local directory what the bucket has, synced. False if that has nothing whole.
  // `plain_too` also takes a directory that has no manifest.
  bool fetch(const std::string& directory, bool plain_too = false);
  // Its files are no longer there to be copied.
  void forget(const std::string& directory);
  // Also what an interrupted upload left. Objects that its manifest does not list stay.
  void remove(const std::string& directory);

 private:
  void send(const std::string& directory, const FileEntry& file);

  FileSystem& fs_;
  Bucket& bucket_;
  std::mutex mutex_;
  std::map<std::string, std::string> sent_;  // The latest path for each hash.
};

}  // namespace waypost
