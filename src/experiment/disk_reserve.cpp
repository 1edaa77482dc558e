#include "experiment/disk_reserve.h"

#include <algorithm>
#include <cstring>

#include "fs/files.h"

namespace waypost {
namespace {

constexpr std::size_t kReservePieceBytes = 16U << 10U;
constexpr std::size_t kLeastReservePieces = 12;
constexpr std::size_t kJournalBytesPerDeletion = 512;

// A filesystem that compresses would store zeros in no space.
std::string random_piece() {
  Random random(fresh_entropy());
  std::string bytes(kReservePieceBytes, 0);
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t bits = random.bits();
    std::memcpy(bytes.data() + at, &bits, sizeof bits);
  }
  return bytes;
}

}  // namespace

DiskReserve::DiskReserve(FileSystem& fs, const std::string& experiment)
    : fs_(fs), directory_(join_path(experiment, ".waypost-reserve")) {}

bool DiskReserve::fill(const ExperimentState& state) const {
  std::size_t checkpoints = 0;
  for (const Trial& trial : state.trials()) checkpoints += trial.checkpoints.size();
  const std::size_t wanted =
      kLeastReservePieces + checkpoints * kJournalBytesPerDeletion / kReservePieceBytes;
  std::string path;
  const std::optional<Error> error = error_of([&] {
    fs_.make_directory(directory_);
    for (std::size_t pieces = fs_.list(directory_).size(); pieces < wanted; ++pieces) {
      path = join_path(directory_, text("{:016x}", fresh_entropy()));
      fs_.create_with(path, random_piece());
    }
  });
  if (error && !path.empty()) error_of([&] { fs_.remove(path); });
  return !error;
}

bool DiskReserve::spend() const {
  const std::vector<std::string> pieces = fs_.list(directory_);
  if (!pieces.empty()) fs_.remove(join_path(directory_, pieces.back()));
  return !pieces.empty();
}

RetryOnFullFileSystem DiskReserve::spent_when_full(std::string advice) const {
  return {fs_, [this, advice = std::move(advice)](const Error& error) {
            if (spend()) return true;
            throw Error(ErrorKind::kStorage, text("{} {}", error.what(), advice),
                        error.system_code());
          }};
}

}  // namespace waypost
