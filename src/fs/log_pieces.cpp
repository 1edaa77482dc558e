#include "fs/log_pieces.h"

#include <algorithm>

#include "base/fail.h"
#include "base/threads.h"
#include "fs/files.h"

namespace waypost {
namespace {

constexpr std::size_t kPieceReadThreads = 8;
constexpr std::uint64_t kMaxPieceBytes = 1U << 30U;

// The first `size` bytes of a file, and then others from memory.
class JoinedFile final : public File {
 public:
  JoinedFile(std::unique_ptr<File> head, std::uint64_t size, std::string tail)
      : head_(std::move(head)), size_(size), tail_(std::move(tail)) {}

  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    std::size_t count = 0;
    if (offset < size_) {
      count = head_->read(offset, into.first(std::min<std::uint64_t>(into.size(), size_ - offset)));
    }
    const std::uint64_t next = offset + count;
    if (next < size_ || next - size_ >= tail_.size()) return count;
    return count + tail_.copy(into.data() + count, into.size() - count, next - size_);
  }
  FileInfo info() override { return {.kind = FileKind::kFile, .size = size_ + tail_.size()}; }
  void append(std::string_view /*bytes*/) override { fail_system("write a file", EROFS); }
  void sync() override {}

 private:
  std::unique_ptr<File> head_;
  std::uint64_t size_;
  std::string tail_;
};

}  // namespace

std::string piece_path(const std::string& log, std::uint64_t offset) {
  const std::size_t dot = log.rfind('.');
  return text("{}_{:09}{}", log.substr(0, dot), offset, log.substr(dot));
}

void PiecedLogs::find_pieces(const std::string& directory, const std::vector<std::string>& names) {
  std::map<std::string, Pieces> earlier = std::exchange(pieces_, {});
  for (const std::string& name : names) {
    const std::size_t dot = name.rfind('.');
    const std::size_t mark = name.rfind('_', dot);
    if (dot == std::string::npos || mark == std::string::npos) continue;
    const std::int64_t number = parse_integer(name.substr(mark + 1, dot - mark - 1)).value_or(-1);
    if (number < 0) continue;
    const auto offset = static_cast<std::uint64_t>(number);
    const std::string log = join_path(directory, name.substr(0, mark) + name.substr(dot));
    pieces_[log][offset] = std::move(earlier[log][offset]);
  }
}

std::unique_ptr<File> PiecedLogs::open(FileSystem& fs, const std::string& log) {
  const auto found = pieces_.find(log);
  if (found == pieces_.end()) return fs.open(log);
  Pieces& pieces = found->second;
  std::vector<Pieces::value_type*> unread;
  for (auto& piece : pieces) {
    if (!piece.second) unread.push_back(&piece);
  }
  parallel_for(unread.size(), kPieceReadThreads, [&](std::size_t i) {
    unread[i]->second = read_file(fs, piece_path(log, unread[i]->first), kMaxPieceBytes);
  });
  // The log is opened last, so it has the bytes of any piece that was merged and deleted meanwhile.
  std::unique_ptr<File> head = fs.open(log);
  if (!head) return nullptr;
  const std::uint64_t size = head->info().size;
  std::string tail;
  // Pieces after a gap are joined too, so that the reader finds the damage.
  for (const auto& [offset, bytes] : pieces) {
    if (offset >= size && bytes) tail += *bytes;
  }
  return std::make_unique<JoinedFile>(std::move(head), size, std::move(tail));
}

}  // namespace waypost
