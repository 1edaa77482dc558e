#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace waypost {

enum class FileKind : std::uint8_t { kFile, kDirectory, kOther };
enum class Links : std::uint8_t { kFollow, kKeep };

struct FileInfo {
  FileKind kind = FileKind::kOther;
  std::uint64_t size = 0;
  std::uint32_t mode = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t links = 1;
  std::int64_t mtime_ns = 0;

  bool same_file(const FileInfo& other) const {
    return device == other.device && inode == other.inode;
  }
};

// File::fill needs no copy of a part that is this large, and lies on a block's boundary both in
// memory and in the file.
inline constexpr std::size_t kDirectWriteBytes = 1U << 20U;
inline constexpr std::size_t kBlockBytes = 4096;

class File {
 public:
  virtual ~File() = default;
  virtual void append(std::string_view bytes) = 0;
  // Fills an empty file with bytes that will not be read again soon.
  virtual void fill(std::span<const std::string_view> parts) {
    for (const std::string_view part : parts) append(part);
  }
  // Fills less than `into` only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, std::span<char> into) = 0;
  virtual FileInfo info() = 0;
  // A hint that sync will follow, so that the disk can start.
  virtual void start_sync() {}
  // After a failure the file's contents are unknown: never call it again.
  virtual void sync() = 0;
};

// All that loading a checkpoint needs.
class ReadableFiles {
 public:
  virtual ~ReadableFiles() = default;
  // Null if there is no such file.
  virtual std::unique_ptr<File> open(const std::string& path) = 0;
  // Sets the file's mtime to now, if that is allowed.
  virtual void touch(const std::string& path) = 0;
};

// The one way to storage. Contents survive a power cut once the file is synced, and a name once
// its directory is. Safe to call from several threads. Failures throw kStorage, naming the path.
class FileSystem : public ReadableFiles {
 public:
  static constexpr std::uint32_t kDefaultMode = 0666;

  // Null if the name is taken.
  virtual std::unique_ptr<File> create(const std::string& path) = 0;
  // False if the name is taken. It is not synced.
  virtual bool create_with(const std::string& path, std::string_view contents) {
    const std::unique_ptr<File> file = create(path);
    if (file) file->append(contents);
    return file != nullptr;
  }
  // How large a file that is appended to and synced often should get.
  virtual std::uint64_t log_file_bytes() const { return 16U << 20U; }
  // Creates the file if it is absent.
  virtual std::unique_ptr<File> open_to_append(const std::string& path) = 0;
  virtual std::optional<FileInfo> stat(const std::string& path, Links links) = 0;
  // Sorted names. Empty if there is no such directory.
  virtual std::vector<std::string> list(const std::string& directory) = 0;

  // False if the name is taken.
  virtual bool make_directory(const std::string& path) = 0;
  // A reflink where possible. Replaces `to`.
  virtual void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) = 0;
  // Filesystems without modes ignore it, which loses nothing they could keep.
  virtual void set_mode(const std::string& path, std::uint32_t mode) = 0;
  // A hard link. False if there is none, for whatever reason: the caller writes a copy instead.
  virtual bool link(const std::string& from, const std::string& to) = 0;
  virtual void replace(const std::string& from, const std::string& to) = 0;
  // False if `to` is taken.
  virtual bool rename(const std::string& from, const std::string& to) = 0;
  // A file or an empty directory. Succeeds if it is already gone.
  virtual void remove(const std::string& path) = 0;
  virtual void sync_directory(const std::string& path) = 0;
};

FileSystem& local_filesystem();

// `action` completes "Cannot ... <path>".
[[noreturn]] void fail_storage(std::string_view action, const std::string& path, int code);

}  // namespace waypost
