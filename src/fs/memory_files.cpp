#include "fs/memory_files.h"

#include "base/fail.h"

namespace waypost {
namespace {

class MemoryFile final : public File {
 public:
  explicit MemoryFile(std::string_view contents) : contents_(contents) {}

  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    return offset < contents_.size() ? contents_.copy(into.data(), into.size(), offset) : 0;
  }
  FileInfo info() override { return {.kind = FileKind::kFile, .size = contents_.size()}; }
  void append(std::string_view /*bytes*/) override { fail_system("write a file", EROFS); }
  void sync() override {}

 private:
  std::string_view contents_;
};

}  // namespace

std::unique_ptr<File> MemoryFiles::open(const std::string& path) {
  const auto found = files_.find(path);
  return found != files_.end() ? std::make_unique<MemoryFile>(found->second) : nullptr;
}

}  // namespace waypost
