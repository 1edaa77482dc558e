#pragma once

#include <map>
#include <mutex>

#include "fs/bucket.h"
#include "fs/filesystem.h"

namespace waypost {

// A filesystem of small files that live only in a bucket, such as a journal's. A new file stays in
// memory until it is synced or renamed, so a kill loses what a power cut would lose on a disk.
// Later syncs send only what was appended, as the pieces of log_pieces.h.
// Every directory appears to exist. The bucket must outlive it and its files. It is thread-safe.
class BucketFiles final : public FileSystem {
 public:
  explicit BucketFiles(Bucket& bucket) : bucket_(bucket) {}

  std::unique_ptr<File> open(const std::string& path) override;
  std::unique_ptr<File> create(const std::string& path) override;
  bool create_with(const std::string& path, std::string_view contents) override {
    return bucket_.put_if_absent(path, contents);
  }
  std::uint64_t log_file_bytes() const override { return kLogFileBytes; }
  // A name with no '.' in it counts as a directory.
  std::optional<FileInfo> stat(const std::string& path, Links links) override;
  std::vector<std::string> list(const std::string& directory) override;
  // `from` must be a temporary file that this object has created.
  void replace(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;

  bool make_directory(const std::string& /*path*/) override { return false; }
  void sync_directory(const std::string& /*path*/) override {}
  void touch(const std::string& /*path*/) override {}
  void set_mode(const std::string& /*path*/, std::uint32_t /*mode*/) override {}
  bool link(const std::string& /*from*/, const std::string& /*to*/) override { return false; }

  // A bucket cannot append, copy or rename, so those calls throw.
  std::unique_ptr<File> open_to_append(const std::string& path) override;
  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override;
  bool rename(const std::string& from, const std::string& to) override;

 private:
  // Log files stay small, because each merge of their pieces sends the whole file.
  static constexpr std::uint64_t kLogFileBytes = 256U << 10U;

  struct Contents;
  class Handle;

  std::shared_ptr<Contents> take_temporary(const std::string& path);

  Bucket& bucket_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Contents>> temporaries_;
};

}  // namespace waypost
