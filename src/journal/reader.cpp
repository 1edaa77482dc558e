#include "journal/reader.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"

namespace waypost {
namespace {

constexpr std::string_view kSegmentSuffix = ".jsonl";
constexpr std::uint64_t kMaxSegmentBytes = 1U << 30U;
constexpr std::uint64_t kChunkBytes = 256U << 10U;  // It stays in the processor's cache.
constexpr std::size_t kMaxHeaderBytes = 512;

// The next line if it is a whole record.
std::optional<std::string_view> whole_record(std::string_view rest) {
  const std::size_t end = rest.find('\n');
  if (end == std::string_view::npos || !has_valid_seal(rest.substr(0, end))) return std::nullopt;
  return rest.substr(0, end);
}

bool holds_whole_record(std::string_view rest) {
  // Looks for record starts rather than line starts, since the damage may be to a newline.
  for (std::size_t at = 0; (at = rest.find(R"({"seq":)", at)) != std::string_view::npos; ++at) {
    if (whole_record(rest.substr(at))) return true;
  }
  return false;
}

class Replay {
 public:
  Replay(FileSystem& fs, const std::string& directory, const std::function<void(Value)>& visit,
         const Shortcut& shortcut)
      : fs_(fs), directory_(directory), visit_(visit), shortcut_(shortcut) {
    for (const std::string& name : fs_.list(directory_)) {
      if (!name.ends_with(kSegmentSuffix)) continue;
      const std::vector<std::string_view> numbers =
          split(std::string_view(name).substr(0, name.size() - kSegmentSuffix.size()), '-');
      const std::int64_t epoch = parse_integer(numbers.front()).value_or(0);
      const std::int64_t segment = parse_integer(numbers.back()).value_or(-1);
      if (numbers.size() != 2 || epoch < 1 || segment < 0) continue;
      std::size_t& last = last_segments_[static_cast<std::size_t>(epoch)];
      last = std::max(last, static_cast<std::size_t>(segment));
    }
  }

  JournalPosition run() {
    std::vector<JournalPosition> ends;
    const std::size_t newest = newest_epoch();
    for (std::size_t epoch = newest; epoch > 0; epoch = ends.back().epoch) {
      const std::optional<JournalPosition> previous = read_header(epoch);
      if (!previous) damaged({.epoch = epoch}, "its first record is missing or unreadable");
      ends.push_back(*previous);
    }
    std::ranges::reverse(ends);
    for (const JournalPosition& end : ends) {
      if (end.epoch > 0) read_epoch(end.epoch, end);
    }
    if (newest > 0) read_epoch(newest, std::nullopt);
    return position_;
  }

 private:
  [[noreturn]] void damaged(const JournalPosition& at, std::string_view how) const {
    fail(ErrorKind::kDamaged,
         "The journal {} is damaged at byte {}: {}. Restore it from a backup. Or, to go on from "
         "the facts before the damage, copy the directory, then in the copy cut this file to {} "
         "bytes and delete the journal's later .jsonl files. Checkpoints are not affected.",
         at.segment_path(directory_), at.offset, how, at.offset);
  }

  std::unique_ptr<File> open_segment(const JournalPosition& at) const {
    std::unique_ptr<File> file = fs_.open(at.segment_path(directory_));
    if (!file) damaged(at, "the file is missing");
    if (file->info().size > kMaxSegmentBytes) damaged(at, "no segment is that large");
    return file;
  }

  // Valid until the next call.
  std::string_view read_part(File& file, std::uint64_t offset, std::uint64_t bytes) {
    if (buffer_.size() < bytes) buffer_.resize(bytes);
    return {buffer_.data(), file.read(offset, std::span(buffer_).first(bytes))};
  }

  std::optional<JournalPosition> read_header(std::size_t epoch) const {
    const auto file = fs_.open(JournalPosition{.epoch = epoch}.segment_path(directory_));
    if (!file) return std::nullopt;
    std::string start(kMaxHeaderBytes, '\0');
    start.resize(file->read(0, start));
    const std::optional<std::string_view> line = whole_record(start);
    if (!line) return std::nullopt;
    const Value header = parse_json(*line);
    const Value& after = header["after"];
    if (after.is_null() || after.at("epoch").count() >= epoch) return std::nullopt;
    return JournalPosition{after.at("epoch").count(), after.at("segment").count(),
                           after.at("offset").count(), header.at("seq").count()};
  }

  // Passes over owners that died before their first record was whole.
  std::size_t newest_epoch() {
    for (const auto& [epoch, last_segment] : last_segments_) {
      if (last_segment > 0) return epoch;
      const std::unique_ptr<File> file = open_segment({.epoch = epoch});
      if (holds_whole_record(read_part(*file, 0, file->info().size))) return epoch;
    }
    return 0;
  }

  void read_epoch(std::size_t epoch, const std::optional<JournalPosition>& end) {
    const std::size_t last = end ? end->segment : last_segments_.at(epoch);
    for (std::size_t segment = 0; segment <= last; ++segment) {
      position_ = {epoch, segment, 0, position_.records};
      const std::unique_ptr<File> file = open_segment(position_);
      const std::uint64_t size = end && segment == last ? end->offset : file->info().size;
      const std::string_view rest = read_records(*file, std::min(size, file->info().size));
      if (position_.offset == size) continue;
      const bool torn_tail = !end && segment == last && !holds_whole_record(rest);
      if (!torn_tail) damaged(position_, rest.empty() ? "it ends early" : "a checksum is wrong");
    }
  }

  // Returns all that follows the last whole record.
  std::string_view read_records(File& file, std::uint64_t size) {
    for (std::uint64_t chunk = kChunkBytes;;) {
      const std::uint64_t left = size - position_.offset;
      const std::string_view part = read_part(file, position_.offset, std::min(chunk, left));
      const std::string_view rest = read_whole_records(part);
      if (chunk >= left) return rest;
      chunk = rest.size() == part.size() ? 4 * chunk : kChunkBytes;
    }
  }

  std::string_view read_whole_records(std::string_view rest) {
    while (const std::optional<std::string_view> line = whole_record(rest)) {
      if (!takes_shortcut(*line)) read_record(*line);
      ++position_.records;
      position_.offset += line->size() + 1;
      rest.remove_prefix(line->size() + 1);
    }
    return rest;
  }

  bool takes_shortcut(std::string_view line) const {
    constexpr std::string_view kOpening = R"({"seq":)";
    if (!shortcut_ || !line.starts_with(kOpening)) return false;
    std::uint64_t seq = 0;
    const char* const comma = std::from_chars(line.begin() + kOpening.size(), line.end(), seq).ptr;
    return seq == position_.records && shortcut_({comma, line.end()});
  }

  void read_record(std::string_view line) const {
    Value record = parse_json(line);
    if (record.at("seq").count() != position_.records) {
      damaged(position_, "records are missing or out of order");
    }
    const bool is_header = position_.segment == 0 && position_.offset == 0;
    if (!is_header) visit_(std::move(record));
  }

  FileSystem& fs_;
  const std::string& directory_;
  const std::function<void(Value)>& visit_;
  const Shortcut& shortcut_;
  std::map<std::size_t, std::size_t, std::greater<>> last_segments_;  // By epoch, newest first.
  JournalPosition position_;
  std::string buffer_;
};

}  // namespace

std::string JournalPosition::segment_path(const std::string& directory) const {
  return join_path(directory, text("{:06}-{:06}{}", epoch, segment, kSegmentSuffix));
}

Value epoch_header(const JournalPosition& previous_end) {
  return Value::Map{{"fact", "epoch"},
                    {"after", Value::Map{{"epoch", previous_end.epoch},
                                         {"segment", previous_end.segment},
                                         {"offset", previous_end.offset}}}};
}

JournalPosition replay_journal(FileSystem& fs, const std::string& directory,
                               const std::function<void(Value)>& visit, const Shortcut& shortcut) {
  return Replay(fs, directory, visit, shortcut).run();
}

}  // namespace waypost
