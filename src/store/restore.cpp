#include "store/restore.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "base/hash.h"
#include "base/threads.h"
#include "fs/files.h"
#include "fs/nfs.h"
#include "os/huge_pages.h"

namespace waypost {
namespace {

// A piece is small enough that the hash finds it still in the CPU's cache.
constexpr std::size_t kPieceBytes = 256U << 10U;
constexpr std::uint64_t kBytesPerThread = 4U << 20U;

// Reads a file from start to end, hashing all of it.
class HashingReader {
 public:
  HashingReader(File& file, std::uint64_t size) : file_(file), size_(size) {}

  // Hands the next `count` bytes to `destination`, or only to the hash if that is null.
  void next(std::uint64_t count, char* destination) {
    while (count > 0) {
      std::size_t taken = 0;
      if (unread_.empty() && destination != nullptr && count >= kPieceBytes) {
        taken = fill({destination, kPieceBytes}).size();
      } else {
        if (unread_.empty()) {
          piece_.resize(std::min<std::uint64_t>(kPieceBytes, size_));
          unread_ = fill(piece_);
        }
        taken = std::min<std::uint64_t>(count, unread_.size());
        if (destination != nullptr) std::memcpy(destination, unread_.data(), taken);
        unread_.remove_prefix(taken);
      }
      // The file has shrunk since it was opened, and the hash will show it.
      if (taken == 0) return;
      count -= taken;
      if (destination != nullptr) destination += taken;
    }
  }

  std::string hash() const { return hasher_.digest().hex(); }

 private:
  std::string_view fill(std::span<char> into) {
    const std::string_view got(into.data(), file_.read(offset_, into));
    offset_ += got.size();
    hasher_.update(got);
    return got;
  }

  File& file_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
  Hasher hasher_;
  std::string piece_;
  std::string_view unread_;
};

struct Placement {
  std::uint64_t offset;
  std::uint64_t size;
  char* destination;
};

// Returns what is wrong with the file's kind or size, or an empty string.
std::string size_problem(const std::optional<FileInfo>& info, const FileEntry& entry) {
  if (!info) return "is missing";
  if (info->kind != FileKind::kFile) return "is not a regular file";
  if (info->size != entry.size) return text("has {} bytes instead of {}", info->size, entry.size);
  return {};
}

// Returns false if the file has shrunk.
bool copy_unhashed(File& file, const std::vector<Placement>& placements) {
  return std::ranges::all_of(placements, [&](const Placement& placement) {
    prefer_huge_pages(placement.destination, placement.size);
    return file.read(placement.offset, {placement.destination, placement.size}) == placement.size;
  });
}

// Reads and hashes one file. Returns what is wrong with it, or an empty string.
std::string read_one(ReadableFiles& fs, const std::string& path, const FileEntry& entry,
                     const std::vector<Placement>& placements, VerifiedFiles* verified) {
  const std::unique_ptr<File> file = fs.open(path);
  if (!file) return size_problem(std::nullopt, entry);
  const FileInfo info = file->info();
  std::string problem = size_problem(info, entry);
  if (!problem.empty()) return problem;
  // The second look notices a change during the copy.
  if (verified != nullptr && verified->has(info, entry) && copy_unhashed(*file, placements) &&
      verified->has(file->info(), entry)) {
    return {};
  }
  const bool can_vouch = verified != nullptr && VerifiedFiles::can_vouch_for(info);
  HashingReader reader(*file, entry.size);
  std::uint64_t at = 0;
  for (const Placement& placement : placements) {
    reader.next(placement.offset - at, nullptr);
    prefer_huge_pages(placement.destination, placement.size);
    reader.next(placement.size, placement.destination);
    at = placement.offset + placement.size;
  }
  reader.next(entry.size - at, nullptr);
  if (reader.hash() != entry.xxh3) return "does not match its checksum";
  if (can_vouch) verified->add(info, entry);
  return {};
}

[[noreturn]] void fail_damaged(const std::string& directory, const FileEntry& entry,
                               const std::string& problem, int code = 0) {
  throw Error(ErrorKind::kDamaged,
              text("The checkpoint {} is damaged: {} {}.", directory, entry.path, problem), code);
}

}  // namespace

Manifest require_manifest(FileSystem& fs, const std::string& directory) {
  if (std::optional<Manifest> manifest = read_manifest(fs, directory)) return std::move(*manifest);
  fail(ErrorKind::kDamaged, "The checkpoint {} {}.", directory,
       exists(fs, directory) ? "is damaged: its manifest is missing"
                             : "has been deleted. If a search is running, retention has replaced "
                               "it: read the results again, or pin it first");
}

void read_verified(ReadableFiles& fs, const std::string& directory, const Manifest& manifest,
                   std::span<char* const> destinations, std::size_t threads,
                   const std::vector<bool>& wanted, VerifiedFiles* verified) {
  const auto by_file = manifest.tensors_by_file();
  // The largest files go first, so that the threads finish together.
  std::vector<std::size_t> order(manifest.files.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t index) { return manifest.files[index].size; });
  threads = std::min<std::uint64_t>(threads, 1 + manifest.total_bytes() / kBytesPerThread);
  parallel_for(order.size(), threads, [&](std::size_t turn) {
    if (!wanted.empty() && !wanted[order[turn]]) return;
    std::vector<Placement> placements;
    for (const std::size_t tensor : by_file[order[turn]]) {
      if (destinations.empty() || destinations[tensor] == nullptr || !manifest.state) continue;
      const StoredTensor& stored = manifest.state->tensors[tensor];
      placements.push_back({stored.offset, stored.spec.bytes(), destinations[tensor]});
    }
    const FileEntry& entry = manifest.files[order[turn]];
    const std::string path = join_path(directory, entry.path);
    std::string problem;
    int code = 0;
    try {
      problem = retry_if_stale([&] { return read_one(fs, path, entry, placements, verified); });
    } catch (const Error& error) {
      code = error.system_code();
      if (code != EIO) throw;
      problem = "cannot be read from the disk";
    }
    if (problem.empty()) return;
    // A changed mtime keeps later checkpoints from linking to the damaged file.
    if (entry.copy != 0) fs.touch(path);
    fail_damaged(directory, entry, problem, code);
  });
}

void verify_checkpoint(FileSystem& fs, const std::string& directory, std::size_t threads) {
  VerifiedFiles verified;
  read_verified(fs, directory, require_manifest(fs, directory), {}, threads, {}, &verified);
  verified.offer();
}

void check_file_sizes(FileSystem& fs, const std::string& directory) {
  const Manifest manifest = require_manifest(fs, directory);
  for (const FileEntry& entry : manifest.files) {
    const std::string problem =
        size_problem(fs.stat(join_path(directory, entry.path), Links::kFollow), entry);
    if (!problem.empty()) fail_damaged(directory, entry, problem);
  }
}

std::string hash_file(File& file) {
  const std::uint64_t size = file.info().size;
  HashingReader reader(file, size);
  reader.next(size, nullptr);
  return reader.hash();
}

}  // namespace waypost
