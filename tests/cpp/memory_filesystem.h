#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "base/filesystem.h"

namespace waypost {

// A disk that forgets, at a power cut, all that was not synced.
class MemoryFileSystem final : public FileSystem {
 public:
  struct Node;

  MemoryFileSystem();

  // Runs before each call that changes anything, and may throw. A sync is skipped if it is false.
  std::function<bool(std::string_view call, const std::string& path)> before_change;

  // With `keep_names`, new names survive but unsynced contents do not, as on ext4.
  void cut_power(bool keep_names = false);

  std::unique_ptr<File> create(const std::string& path) override;
  std::unique_ptr<File> open_to_append(const std::string& path) override;
  std::unique_ptr<File> open(const std::string& path) override;
  std::optional<FileInfo> stat(const std::string& path, Links links) override;
  std::vector<std::string> list(const std::string& directory) override;
  bool make_directory(const std::string& path) override;
  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override;
  void replace(const std::string& from, const std::string& to) override;
  bool rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;

 private:
  class Handle;

  bool announce(std::string_view call, const std::string& path) const;
  std::shared_ptr<Node> find(const std::string& path) const;
  std::shared_ptr<Node> require(const std::string& path) const;
  std::shared_ptr<Node> add(const std::string& path, FileKind kind);

  std::recursive_mutex mutex_;
  std::shared_ptr<Node> root_;
  std::uint64_t next_inode_ = 1;
};

}  // namespace waypost
