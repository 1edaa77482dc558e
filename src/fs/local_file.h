#pragma once

#include <sys/stat.h>

#include "base/descriptor.h"
#include "fs/filesystem.h"

namespace waypost {

FileInfo to_info(const struct stat& status);

// An open file of this machine's kernel.
class LocalFile final : public File {
 public:
  LocalFile(Descriptor descriptor, std::string path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  void append(std::string_view bytes) override;
  void fill(std::span<const std::string_view> parts) override;
  std::size_t read(std::uint64_t offset, std::span<char> into) override;
  FileInfo info() override;
  void start_sync() override;
  void sync() override;

  void copy_from(LocalFile& source);

 private:
  bool is_on_local_disk() const;
  void set_direct(bool direct);

  Descriptor descriptor_;
  std::string path_;
  bool direct_ = false;
};

}  // namespace waypost
