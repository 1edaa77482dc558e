#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "fs/filesystem.h"

namespace waypost {

// An in-memory filesystem that can inject faults, and that loses all unsynced changes at a power
// cut. It must outlive its open files. Its FileSystem methods are thread-safe.
class MemoryFileSystem final : public FileSystem {
 public:
  struct Node;

  MemoryFileSystem();

  // This runs before each call that changes anything, and may throw. If it returns false for a
  // sync, the sync is skipped.
  std::function<bool(std::string_view call, const std::string& path)> before_change;
  // This runs before each call that only reads, and may throw.
  std::function<void(std::string_view call, const std::string& path)> before_read;
  bool has_hard_links = true;
  std::int64_t now_ns = 0;  // Each change advances it.

  // With `keep_names`, new names survive but unsynced contents do not, as on ext4.
  void cut_power(bool keep_names = false);
  // Returns the disks that a power cut might leave at this moment. Of the files and directories
  // with unsynced changes, none reached the disk, or all, or only one, or all but one; or each file
  // lost its last byte.
  std::vector<std::unique_ptr<MemoryFileSystem>> power_cut_outcomes();
  // Changes a byte as a failing disk would, without changing the mtime.
  void rot(const std::string& path);
  // Returns one of the paths of a file, or nothing if it has been deleted.
  std::optional<std::string> path_of(std::uint64_t inode);
  std::uint64_t bytes_written() const { return bytes_written_; }

  std::unique_ptr<File> create(const std::string& path) override;
  std::unique_ptr<File> open_to_append(const std::string& path) override;
  std::unique_ptr<File> open(const std::string& path) override;
  std::optional<FileInfo> stat(const std::string& path, Links links) override;
  std::vector<std::string> list(const std::string& directory) override;
  bool make_directory(const std::string& path) override;
  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override;
  void set_mode(const std::string& path, std::uint32_t mode) override;
  bool link(const std::string& from, const std::string& to) override;
  void touch(const std::string& path) override;
  void replace(const std::string& from, const std::string& to) override;
  bool rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;

 private:
  class Handle;

  bool announce(std::string_view call, const std::string& path) const;
  void announce_read(std::string_view call, const std::string& path) const;
  std::shared_ptr<Node> find(const std::string& path) const;
  std::shared_ptr<Node> require(const std::string& path) const;
  std::shared_ptr<Node> add(const std::string& path, FileKind kind);

  std::recursive_mutex mutex_;
  std::shared_ptr<Node> root_;
  std::uint64_t next_inode_ = 1;
  std::uint64_t bytes_written_ = 0;
};

}  // namespace waypost
