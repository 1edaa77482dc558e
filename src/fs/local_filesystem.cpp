#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "base/fail.h"
#include "fs/local_file.h"

namespace waypost {
namespace {

bool is_absent(int code) { return code == ENOENT || code == ENOTDIR; }

Descriptor open_path(const std::string& path, int flags,
                     std::uint32_t mode = FileSystem::kDefaultMode) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC, mode));
}

// Either directory may be the one at fault.
[[noreturn]] void fail_rename(const std::string& from, const std::string& to, int code) {
  fail_storage("rename", text("{} to {}", from, to), code);
}

class LocalFileSystem final : public FileSystem {
 public:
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
    set_mode(to, mode);  // Undoes the umask.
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
    // NFS and most FUSE filesystems lack the flag.
    if (errno != EINVAL && errno != ENOSYS) fail_rename(from, to, errno);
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
    // EINVAL: this filesystem has no directory entries to flush.
    if (::fsync(directory.get()) != 0 && errno != EINVAL) fail_storage("sync", path, errno);
  }

 private:
  static std::unique_ptr<LocalFile> wrap(Descriptor file, std::string_view action,
                                         const std::string& path) {
    if (!file.valid()) fail_storage(action, path, errno);
    return std::make_unique<LocalFile>(std::move(file), path);
  }
};

std::string_view advice(int code) {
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
    default:
      return "";
  }
}

}  // namespace

FileSystem& local_filesystem() {
  static LocalFileSystem filesystem;
  return filesystem;
}

void fail_storage(std::string_view action, const std::string& path, int code) {
  const std::string cause = std::generic_category().message(code);
  throw Error(ErrorKind::kStorage, text("Cannot {} {}: {}.{}", action, path, cause, advice(code)),
              code);
}

}  // namespace waypost
