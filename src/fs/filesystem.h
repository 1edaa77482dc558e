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
  std::int64_t ctime_ns = 0;  // Unlike the mtime, no program can set it back. It is 0 if unknown.

  bool same_file(const FileInfo& other) const {
    return device == other.device && inode == other.inode;
  }
};

// File::fill writes a part without copying it, if the part has at least kDirectWriteBytes and is
// aligned to kBlockBytes both in memory and in the file.
inline constexpr std::size_t kDirectWriteBytes = 1U << 20U;
inline constexpr std::size_t kBlockBytes = 4096;

// An open file, which closes when it is destroyed. Its filesystem must outlive it. One thread
// writes to it at a time, and another thread may sync it meanwhile.
class File {
 public:
  virtual ~File() = default;
  virtual void append(std::string_view bytes) = 0;
  // Fills an empty file with bytes that will not be read again soon.
  virtual void fill(std::span<const std::string_view> parts) {
    for (const std::string_view part : parts) append(part);
  }
  // Returns the number of bytes read, which is less than `into` holds only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, std::span<char> into) = 0;
  virtual FileInfo info() = 0;
  // Hints that a sync will follow, so that the disk can start writing.
  virtual void start_sync() {}
  // Makes the contents durable. After a failure the contents are unknown, so never retry it.
  virtual void sync() = 0;
};

// The part of a filesystem that loading a checkpoint needs. It is thread-safe.
class ReadableFiles {
 public:
  virtual ~ReadableFiles() = default;
  // Returns null if there is no such file.
  virtual std::unique_ptr<File> open(const std::string& path) = 0;
  // Sets the file's mtime to now, if that is allowed.
  virtual void touch(const std::string& path) = 0;
};

// The interface through which the engine reaches storage, so that tests can inject faults. A file's
// contents survive a power cut once the file is synced, and a name once its directory is synced.
// Failures throw kStorage and name the path. The caller owns the files that it opens. It is
// thread-safe.
class FileSystem : public ReadableFiles {
 public:
  static constexpr std::uint32_t kDefaultMode = 0666;

  // Returns null if the name is taken.
  virtual std::unique_ptr<File> create(const std::string& path) = 0;
  // Creates a file with these contents, without syncing it. Returns false if the name is taken.
  virtual bool create_with(const std::string& path, std::string_view contents) {
    const std::unique_ptr<File> file = create(path);
    if (file) file->append(contents);
    return file != nullptr;
  }
  // Returns the size at which a log, which is appended to and synced often, should begin a new
  // file.
  virtual std::uint64_t log_file_bytes() const { return 16U << 20U; }
  // Creates the file if it is absent.
  virtual std::unique_ptr<File> open_to_append(const std::string& path) = 0;
  virtual std::optional<FileInfo> stat(const std::string& path, Links links) = 0;
  // Returns the names in sorted order, or none if there is no such directory.
  virtual std::vector<std::string> list(const std::string& directory) = 0;

  // Returns false if the name is taken.
  virtual bool make_directory(const std::string& path) = 0;
  // Copies a file, by a reflink where possible. It replaces `to`.
  virtual void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) = 0;
  // Sets a file's permissions. A filesystem without modes ignores the call.
  virtual void set_mode(const std::string& path, std::uint32_t mode) = 0;
  // Makes a hard link. Returns false on any failure, and the caller then writes a copy.
  virtual bool link(const std::string& from, const std::string& to) = 0;
  // Renames `from`, and replaces `to` if it exists.
  virtual void replace(const std::string& from, const std::string& to) = 0;
  // Renames `from`, unless `to` exists. Returns false if it does.
  virtual bool rename(const std::string& from, const std::string& to) = 0;
  // Removes a file or an empty directory. It succeeds if the path is already gone.
  virtual void remove(const std::string& path) = 0;
  virtual void sync_directory(const std::string& path) = 0;
};

FileSystem& local_filesystem();

// Throws kStorage, with advice for the error code. `action` completes "Cannot ... <path>".
[[noreturn]] void fail_storage(std::string_view action, const std::string& path, int code);

}  // namespace waypost
