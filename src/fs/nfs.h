#pragma once

#include <cerrno>

#include "base/retry.h"
#include "fs/filesystem.h"

// What Waypost does about the ways in which NFS differs from a disk. See docs/filesystems.md.
namespace waypost {

// A filesystem that may answer from a cache of names and attributes, as an NFS client does.
class CachingFileSystem : public FileSystem {
 public:
  // Returns whether answers about this path, which need not exist, may be out of date.
  virtual bool is_cached(const std::string& path) = 0;
  // Fetches the path's attributes from the server. If they show that a directory has changed, the
  // cache drops the names in it. It never throws.
  virtual void revalidate(const std::string& path) = 0;
};

// Wraps such a filesystem so that a change by another host is seen at once, and a request that was
// sent twice does not fail. `inner` must outlive it. It is thread-safe.
class RevalidatingFileSystem final : public FileSystem {
 public:
  explicit RevalidatingFileSystem(CachingFileSystem& inner) : inner_(inner) {}

  std::unique_ptr<File> create(const std::string& path) override;
  std::unique_ptr<File> open_to_append(const std::string& path) override;
  std::unique_ptr<File> open(const std::string& path) override;
  std::optional<FileInfo> stat(const std::string& path, Links links) override;
  std::vector<std::string> list(const std::string& directory) override;
  bool make_directory(const std::string& path) override;
  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override;
  bool link(const std::string& from, const std::string& to) override;
  void replace(const std::string& from, const std::string& to) override;
  bool rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;

  void touch(const std::string& path) override { inner_.touch(path); }
  void set_mode(const std::string& path, std::uint32_t mode) override {
    inner_.set_mode(path, mode);
  }

 private:
  void revalidate_parents(const std::string& path);
  bool is_at(const std::string& path, const std::optional<FileInfo>& file);
  template <class Operation>
  auto retrying(const std::string& path, const Operation& operation);
  template <class Rename>
  bool rename_once(const std::string& from, const std::string& to, const Rename& rename);

  CachingFileSystem& inner_;
};

// An open file fails with ESTALE once another host has replaced or deleted it. This runs `read`
// again in that case, so `read` must open its files itself.
template <class Read>
auto retry_if_stale(const Read& read) {
  int tries_left = 8;
  return retry(
      read, [&](const Error& error) { return error.system_code() == ESTALE && --tries_left > 0; });
}

// Returns whether this is the name that NFS gives a deleted file until its last user closes it.
bool is_silly_renamed(std::string_view name);

// A client notices a change to a directory by its timestamp, and so never notices a second change
// within one tick of the server's clock. A process that waits for a name to appear calls `poll`,
// which now and then changes the timestamp and reads the directory. The filesystem must outlive
// it. It is not thread-safe.
class DirectoryRefresher {
 public:
  DirectoryRefresher(FileSystem& fs, std::string directory)
      : fs_(fs), directory_(std::move(directory)) {}

  void poll(double seconds_waited);

 private:
  FileSystem& fs_;
  std::string directory_;
  double refreshed_at_ = 0;
};

}  // namespace waypost
