#pragma once

#include <map>

#include "fs/filesystem.h"

namespace waypost {

// Read-only files over the caller's memory, which must outlive this object and its open files. It
// is thread-safe once all files have been added.
class MemoryFiles final : public ReadableFiles {
 public:
  void add(std::string path, std::string_view contents) { files_[std::move(path)] = contents; }

  std::unique_ptr<File> open(const std::string& path) override;
  void touch(const std::string& /*path*/) override {}

 private:
  std::map<std::string, std::string_view> files_;
};

}  // namespace waypost
