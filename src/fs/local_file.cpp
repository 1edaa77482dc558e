#include "fs/local_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace waypost {
namespace {

// Gathers small parts into one write, and gives direct writes the alignment that they need.
struct alignas(kBlockBytes) WriteBuffer {
  std::array<char, 4U << 20U> bytes;
};

WriteBuffer& this_threads_buffer() {
  thread_local const auto buffer = std::make_unique_for_overwrite<WriteBuffer>();
  return *buffer;
}

}  // namespace

FileInfo to_info(const struct stat& status) {
  FileInfo info{.size = static_cast<std::uint64_t>(status.st_size),
                .mode = status.st_mode & 0777U,
                .device = status.st_dev,
                .inode = status.st_ino,
                .links = status.st_nlink,
                .mtime_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
  if (S_ISREG(status.st_mode)) info.kind = FileKind::kFile;
  if (S_ISDIR(status.st_mode)) info.kind = FileKind::kDirectory;
  return info;
}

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

// Going around the page cache takes a fraction of the processor time, which training keeps, and
// does not push the training data out of memory.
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

// Over a network, each direct write would wait for the server's disk.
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
  // Finishes what the kernel would not copy, and reports a real error with the right path.
  std::vector<char> chunk(1U << 16U);
  auto offset = static_cast<std::uint64_t>(copied);
  while (const std::size_t got = source.read(offset, chunk)) {
    append({chunk.data(), got});
    offset += got;
  }
}

}  // namespace waypost
