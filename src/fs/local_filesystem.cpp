// The FileSystem that calls this machine's kernel.
#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "base/descriptor.h"
#include "base/fail.h"
#include "base/paths.h"
#include "fs/nfs.h"

namespace waypost {
namespace {

// This buffer gathers small parts into one write, and aligns them for direct writes.
struct alignas(kBlockBytes) WriteBuffer {
  std::array<char, 4U << 20U> bytes;
};

WriteBuffer& this_threads_buffer() {
  thread_local const auto buffer = std::make_unique_for_overwrite<WriteBuffer>();
  return *buffer;
}

FileInfo to_info(const struct stat& status) {
  FileInfo info{.size = static_cast<std::uint64_t>(status.st_size),
                .mode = status.st_mode & 0777U,
                .device = status.st_dev,
                .inode = status.st_ino,
                .links = status.st_nlink,
                .mtime_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
                .ctime_ns = status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec};
  if (S_ISREG(status.st_mode)) info.kind = FileKind::kFile;
  if (S_ISDIR(status.st_mode)) info.kind = FileKind::kDirectory;
  return info;
}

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

void LocalFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EINVAL && direct_) {
      set_direct(false);  // The disk wants another alignment.
    } else if (errno != EINTR) {
      fail_storage("write", path_, errno);
    }
  }
}

// Bypassing the page cache takes less processor time from training, and does not push the training
// data out of memory. The cost is that the first load has to read from the disk.
void LocalFile::fill(std::span<const std::string_view> parts) {
  std::uint64_t total = 0;
  for (const std::string_view part : parts) total += part.size();
  if (total >= kDirectWriteBytes && is_on_local_disk()) set_direct(true);

  const std::span<char> buffer = this_threads_buffer().bytes;
  std::size_t used = 0;
  for (std::string_view part : parts) {
    const bool is_aligned =
        (reinterpret_cast<std::uintptr_t>(part.data()) | used) % kBlockBytes == 0;
    if (direct_ && is_aligned && part.size() >= kDirectWriteBytes) {
      append({buffer.data(), std::exchange(used, 0)});
      const std::size_t whole_blocks = part.size() / kBlockBytes * kBlockBytes;
      append(part.substr(0, whole_blocks));
      part.remove_prefix(whole_blocks);
    }
    while (!part.empty()) {
      const std::size_t taken = part.copy(buffer.data() + used, buffer.size() - used);
      part.remove_prefix(taken);
      used += taken;
      if (used < buffer.size()) continue;
      append({buffer.data(), std::exchange(used, 0)});
      if (!direct_) start_sync();
    }
  }
  const std::size_t whole_blocks = direct_ ? used / kBlockBytes * kBlockBytes : 0;
  append({buffer.data(), whole_blocks});
  if (direct_) set_direct(false);
  append({buffer.data() + whole_blocks, used - whole_blocks});
}

// Direct writes are only for local disks. Over a network, each would wait for the server's disk.
bool LocalFile::is_on_local_disk() const {
  constexpr auto kLocal = std::to_array<std::uint64_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs filesystem{};
  return ::fstatfs(descriptor_.get(), &filesystem) == 0 &&
         std::ranges::count(kLocal, static_cast<std::uint64_t>(filesystem.f_type)) > 0;
}

void LocalFile::set_direct(bool direct) {
  direct_ = ::fcntl(descriptor_.get(), F_SETFL, direct ? O_DIRECT : 0) == 0 && direct;
}

std::size_t LocalFile::read(std::uint64_t offset, std::span<char> into) {
  std::size_t filled = 0;
  while (filled < into.size()) {
    const ssize_t got = ::pread(descriptor_.get(), into.data() + filled, into.size() - filled,
                                static_cast<off_t>(offset + filled));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_storage("read", path_, errno);
    if (got == 0) break;
    filled += static_cast<std::size_t>(got);
  }
  return filled;
}

FileInfo LocalFile::info() {
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0) fail_storage("inspect", path_, errno);
  return to_info(status);
}

void LocalFile::start_sync() { ::sync_file_range(descriptor_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); }

void LocalFile::sync() {
  if (::fsync(descriptor_.get()) != 0) fail_storage("sync", path_, errno);
}

void LocalFile::copy_from(LocalFile& source) {
  const int from = source.descriptor_.get();
  if (::ioctl(descriptor_.get(), FICLONE, from) == 0) return;
  constexpr std::size_t kKernelChunk = 1U << 30U;
  off_t copied = 0;
  while (::copy_file_range(from, &copied, descriptor_.get(), nullptr, kKernelChunk, 0) > 0) {
  }
  // This loop copies what the kernel would not, and reports a real error with the right path.
  std::vector<char> chunk(1U << 16U);
  auto offset = static_cast<std::uint64_t>(copied);
  while (const std::size_t got = source.read(offset, chunk)) {
    append({chunk.data(), got});
    offset += got;
  }
}

bool is_absent(int code) { return code == ENOENT || code == ENOTDIR; }

Descriptor open_path(const std::string& path, int flags,
                     std::uint32_t mode = FileSystem::kDefaultMode) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC, mode));
}

// The error names both paths, because either directory may be at fault.
[[noreturn]] void fail_rename(const std::string& from, const std::string& to, int code) {
  if (code == EMFILE) {
    // A rename opens no file. This is how gcsfuse refuses one that is above its --rename-dir-limit.
    throw Error(ErrorKind::kStorage,
                text("Cannot rename {} to {}: this filesystem does not rename a directory of that "
                     "many files. If it is a mounted bucket, give the bucket's URI instead.",
                     from, to),
                code);
  }
  fail_storage("rename", text("{} to {}", from, to), code);
}

class LocalFileSystem final : public CachingFileSystem {
 public:
  // Lustre, GPFS and CephFS keep their clients' caches right by themselves.
  bool is_cached(const std::string& path) override {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
      if (!is_absent(errno)) return errno == ESTALE;
      const std::string parent = parent_path(path);
      return parent != path && is_cached(parent);
    }
    // A statfs is a request to the server, so each thread keeps its latest answer.
    thread_local std::optional<std::pair<dev_t, bool>> latest;
    if (latest && latest->first == status.st_dev) return latest->second;
    struct statfs filesystem{};
    if (::statfs(path.c_str(), &filesystem) != 0) return errno == ESTALE;
    return latest.emplace(status.st_dev, filesystem.f_type == NFS_SUPER_MAGIC).second;
  }

  void revalidate(const std::string& path) override {
    struct statx status{};
    if (::statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_CTIME, &status) == 0) return;
    // Before Linux 4.11, only an open asks the server, and only without the mount option nocto.
    if (!is_absent(errno)) open_path(path, O_RDONLY | O_NONBLOCK);
  }

  std::unique_ptr<File> create(const std::string& path) override {
    Descriptor file = open_path(path, O_WRONLY | O_CREAT | O_EXCL);
    if (!file.valid() && errno == EEXIST) return nullptr;
    return wrap(std::move(file), "create", path);
  }

  std::unique_ptr<File> open_to_append(const std::string& path) override {
    return wrap(open_path(path, O_WRONLY | O_CREAT | O_APPEND), "open", path);
  }

  std::unique_ptr<File> open(const std::string& path) override {
    // Without O_NONBLOCK a FIFO in a file's place would hang the reader.
    Descriptor file = open_path(path, O_RDONLY | O_NONBLOCK);
    if (!file.valid() && is_absent(errno)) return nullptr;
    return wrap(std::move(file), "open", path);
  }

  std::optional<FileInfo> stat(const std::string& path, Links links) override {
    struct stat status{};
    const int flags = links == Links::kFollow ? 0 : AT_SYMLINK_NOFOLLOW;
    if (::fstatat(AT_FDCWD, path.c_str(), &status, flags) == 0) return to_info(status);
    if (is_absent(errno)) return std::nullopt;
    fail_storage("inspect", path, errno);
  }

  std::vector<std::string> list(const std::string& directory) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(directory.c_str()), ::closedir);
    if (!stream && is_absent(errno)) return {};
    if (!stream) fail_storage("list", directory, errno);
    std::vector<std::string> names;
    for (;;) {
      errno = 0;
      const dirent* entry = ::readdir(stream.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) fail_storage("list", directory, errno);
    std::sort(names.begin(), names.end());
    return names;
  }

  bool make_directory(const std::string& path) override {
    if (::mkdir(path.c_str(), 0777) == 0) return true;
    if (errno == EEXIST) return false;
    fail_storage("create the directory", path, errno);
  }

  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override {
    const auto source = wrap(open_path(from, O_RDONLY), "open", from);
    // Writing over `to` would change every hard link to it.
    ::unlink(to.c_str());
    const auto target = wrap(open_path(to, O_WRONLY | O_CREAT | O_EXCL, mode), "create", to);
    target->copy_from(*source);
    set_mode(to, mode);  // The umask has reduced the mode.
  }

  void set_mode(const std::string& path, std::uint32_t mode) override {
    ::chmod(path.c_str(), mode);
  }

  bool link(const std::string& from, const std::string& to) override {
    return ::link(from.c_str(), to.c_str()) == 0;
  }

  void touch(const std::string& path) override {
    ::utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }

  void replace(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail_rename(from, to, errno);
  }

  bool rename(const std::string& from, const std::string& to) override {
    if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) {
      return true;
    }
    if (errno == EEXIST) return false;
    // NFS, Lustre and most FUSE filesystems lack the flag.
    if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) fail_rename(from, to, errno);
    if (stat(to, Links::kKeep)) return false;
    replace(from, to);
    return true;
  }

  void remove(const std::string& path) override {
    if (std::remove(path.c_str()) != 0 && !is_absent(errno)) fail_storage("remove", path, errno);
  }

  void sync_directory(const std::string& path) override {
    const Descriptor directory = open_path(path, O_RDONLY | O_DIRECTORY);
    if (!directory.valid()) fail_storage("open", path, errno);
    // EINVAL means that this filesystem has no directory entries to flush.
    if (::fsync(directory.get()) != 0 && errno != EINVAL) fail_storage("sync", path, errno);
  }

 private:
  static std::unique_ptr<LocalFile> wrap(Descriptor file, std::string_view action,
                                         const std::string& path) {
    if (!file.valid()) fail_storage(action, path, errno);
    return std::make_unique<LocalFile>(std::move(file), path);
  }
};

std::string_view advice_for(int code) {
  switch (code) {
    case ENOSPC:
    case EDQUOT:
      return " Free some space there, or keep fewer checkpoints.";
    case EACCES:
    case EPERM:
    case EROFS:
      return " Fix its permissions, or choose another path.";
    case EMFILE:
      return " Raise the limit with `ulimit -n`.";
    case ESTALE:
      return " Another machine has deleted or replaced it, or its server no longer exports it.";
    default:
      return "";
  }
}

}  // namespace

FileSystem& local_filesystem() {
  static LocalFileSystem kernel;
  static RevalidatingFileSystem filesystem(kernel);
  return filesystem;
}

void fail_storage(std::string_view action, const std::string& path, int code) {
  const std::string cause = std::generic_category().message(code);
  throw Error(ErrorKind::kStorage,
              text("Cannot {} {}: {}.{}", action, path, cause, advice_for(code)), code);
}

}  // namespace waypost
