#pragma once

#include <functional>

#include "fs/filesystem.h"
#include "waypost/error.h"

namespace waypost {

inline constexpr double kDiskFullRetrySeconds = 0.2;

// Wraps a filesystem so that a call waits for free space instead of failing, and a write resumes
// from the same byte. A failed sync is never retried. `inner` must outlive this object, which must
// outlive its files. It is thread-safe.
class RetryOnFullFileSystem final : public FileSystem {
 public:
  // Pauses and returns true to try again, or returns false to give up. Any thread may call it.
  using Wait = std::function<bool(const Error& error)>;

  RetryOnFullFileSystem(FileSystem& inner, Wait wait) : inner_(inner), wait_(std::move(wait)) {}

  std::unique_ptr<File> create(const std::string& path) override;
  std::unique_ptr<File> open_to_append(const std::string& path) override;
  bool make_directory(const std::string& path) override;
  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override;
  void replace(const std::string& from, const std::string& to) override;
  bool rename(const std::string& from, const std::string& to) override;

  std::unique_ptr<File> open(const std::string& path) override { return inner_.open(path); }
  void touch(const std::string& path) override { inner_.touch(path); }
  std::optional<FileInfo> stat(const std::string& path, Links links) override {
    return inner_.stat(path, links);
  }
  std::vector<std::string> list(const std::string& path) override { return inner_.list(path); }
  void set_mode(const std::string& path, std::uint32_t mode) override {
    inner_.set_mode(path, mode);
  }
  bool link(const std::string& from, const std::string& to) override {
    return inner_.link(from, to);
  }
  void remove(const std::string& path) override { inner_.remove(path); }
  void sync_directory(const std::string& path) override { inner_.sync_directory(path); }

 private:
  FileSystem& inner_;
  Wait wait_;
};

}  // namespace waypost
