#include "journal/reader.h"

#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"

namespace waypost {
namespace {

constexpr std::string_view kSegmentSuffix = ".jsonl";
constexpr std::uint64_t kMaxSegmentBytes = 1U << 30U;
constexpr std::uint64_t kChunkBytes = 256U << 10U;  // A chunk fits in the processor's cache.
constexpr std::size_t kMaxHeaderBytes = 512;

[[noreturn]] void fail_damaged(const std::string& directory, const JournalPosition& at,
                               std::string_view cause) {
  fail(ErrorKind::kDamaged,
       "The journal {} is damaged at byte {}: {}. Run `waypost repair` on the experiment, which "
       "keeps this file up to {} bytes and rebuilds the rest.",
       at.segment_path(directory), at.offset, cause, at.offset);
}

// Returns the start of the segment that has this file name, if the name is a segment's.
std::optional<JournalPosition> parse_segment_name(std::string_view name) {
  if (!name.ends_with(kSegmentSuffix)) return std::nullopt;
  name.remove_suffix(kSegmentSuffix.size());
  const std::vector<std::string_view> numbers = split(name, '-');
  const std::int64_t epoch = parse_integer(numbers.front()).value_or(0);
  const std::int64_t segment = parse_integer(numbers.back()).value_or(-1);
  if (numbers.size() != 2 || epoch < 1 || segment < 0) return std::nullopt;
  return JournalPosition{static_cast<std::size_t>(epoch), static_cast<std::size_t>(segment)};
}

// Returns the first line of `bytes` if it is a whole record.
std::optional<std::string_view> first_record(std::string_view bytes) {
  const std::size_t end = bytes.find('\n');
  if (end == std::string_view::npos || !has_valid_seal(bytes.substr(0, end))) return std::nullopt;
  return bytes.substr(0, end);
}

// Returns the next whole record in `bytes`, and moves past it. The search is for the starts of
// records rather than lines, since the damage may be to a newline.
std::optional<std::string_view> take_next_record(std::string_view& bytes) {
  for (std::size_t at = 0; (at = bytes.find(R"({"seq":)", at)) != std::string_view::npos; ++at) {
    if (const std::optional<std::string_view> record = first_record(bytes.substr(at))) {
      bytes.remove_prefix(at + record->size());
      return record;
    }
  }
  return std::nullopt;
}

bool contains_record(std::string_view bytes) { return take_next_record(bytes).has_value(); }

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

std::vector<std::string> list_segments(FileSystem& fs, const std::string& directory) {
  std::vector<std::string> names = fs.list(directory);
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(kSegmentSuffix); });
  return names;
}

Value JournalRecord::parse() const {
  Value record = parse_json(json);
  if (record.at("seq").count() != expected_seq()) {
    fail_damaged(directory, start, "records are missing or out of order");
  }
  return record;
}

bool JournalReader::read_new(const Visitor& visit) {
  find_last_segments();
  const JournalPosition from = last_record_end_;

  // Each header names the end of the epoch before it, so the chain is followed backwards.
  std::size_t newest = newest_epoch_before(SIZE_MAX);
  std::vector<JournalPosition> ends;
  std::optional<JournalPosition> bad_header;
  std::size_t epoch = newest;
  while (epoch > from.epoch) {
    if (const std::optional<JournalPosition> end = read_header(epoch)) {
      epoch = ends.emplace_back(*end).epoch;
    } else {
      bad_header = {.epoch = epoch};
      ends.clear();
      epoch = newest = newest_epoch_before(epoch);
    }
  }
  if (epoch != from.epoch) return false;
  std::ranges::reverse(ends);

  std::unique_ptr<File> file;
  if (from.epoch > 0) {
    const bool is_cut_off = !ends.empty() && std::pair(ends[0].segment, ends[0].offset) <
                                                 std::pair(from.segment, from.offset);
    if (is_cut_off) return false;
    file = reopen_last_segment();
    if (!file) return false;
  }

  position_ = from;
  for (std::size_t i = 0; i <= ends.size(); ++i) {
    const auto end = i < ends.size() ? std::optional(ends[i]) : std::nullopt;
    if (i > 0) position_ = {.epoch = end ? end->epoch : newest, .records = position_.records};
    if (position_.epoch > 0 && !read_epoch(std::exchange(file, nullptr), end, visit)) return true;
  }
  if (bad_header)
    fail_damaged(directory_, *bad_header, "its first record is missing or unreadable");
  return true;
}

void JournalReader::read_past_damage(const std::function<void(Value)>& visit) {
  find_last_segments();
  const JournalPosition from = last_record_end_;
  std::map<std::size_t, JournalPosition> ends;  // By epoch, oldest first.
  std::optional<JournalPosition> end;
  for (std::size_t epoch = newest_epoch_before(SIZE_MAX); epoch > 0 && epoch >= from.epoch;) {
    ends[epoch] = end ? *end : JournalPosition{epoch, last_segments_.at(epoch), UINT64_MAX};
    end = read_header(epoch);
    epoch = end ? end->epoch : newest_epoch_before(epoch);
  }
  for (const auto& [epoch, last] : ends) {
    JournalPosition at = epoch == from.epoch ? from : JournalPosition{.epoch = epoch};
    for (; at.segment <= last.segment; ++at.segment, at.offset = 0) {
      const std::unique_ptr<File> file = open_if_present(at);
      if (!file) continue;
      const std::uint64_t size =
          std::min(file->info().size, at.segment == last.segment ? last.offset : UINT64_MAX);
      if (size <= at.offset) continue;
      std::string_view rest =
          read_bytes(*file, at.offset, std::min(size - at.offset, kMaxSegmentBytes));
      while (const std::optional<std::string_view> line = take_next_record(rest)) {
        Value record = parse_json(*line);
        if (record["fact"] != "epoch") visit(std::move(record));
      }
    }
  }
}

void JournalReader::find_last_segments() {
  last_segments_.clear();
  const std::vector<std::string> names = fs_.list(directory_);
  segments_.find_pieces(directory_, names);
  for (const std::string& name : names) {
    if (const std::optional<JournalPosition> start = parse_segment_name(name)) {
      std::size_t& last = last_segments_[start->epoch];
      last = std::max(last, start->segment);
    }
  }
}

// An epoch whose owner died before its first record was whole does not count.
std::size_t JournalReader::newest_epoch_before(std::size_t limit) {
  for (const auto& [epoch, last_segment] : last_segments_) {
    if (epoch >= limit) continue;
    if (last_segment > 0 || epoch == last_record_end_.epoch) return epoch;
    const std::unique_ptr<File> file = open_segment({.epoch = epoch});
    if (first_record(read_bytes(*file, 0, kMaxHeaderBytes)) ||
        contains_record(read_bytes(*file, 0, file->info().size))) {
      return epoch;
    }
  }
  return 0;
}

// Returns the end of the epoch that `epoch` continues, or nothing if its header is damaged.
std::optional<JournalPosition> JournalReader::read_header(std::size_t epoch) {
  const JournalPosition start{.epoch = epoch};
  const std::unique_ptr<File> file = open_if_present(start);
  if (const auto line = file ? first_record(read_bytes(*file, 0, kMaxHeaderBytes)) : std::nullopt) {
    const Value header = parse_json(*line);
    const Value& after = header["after"];
    if (!after.is_null() && after.at("epoch").count() < epoch) {
      return JournalPosition{after.at("epoch").count(), after.at("segment").count(),
                             after.at("offset").count(), header.at("seq").count()};
    }
  }
  return std::nullopt;
}

// Returns null unless the last record read is still in its place.
std::unique_ptr<File> JournalReader::reopen_last_segment() {
  std::unique_ptr<File> file = open_if_present(last_record_end_);
  if (!file) return nullptr;
  const std::string_view found =
      read_bytes(*file, last_record_end_.offset - last_seal_.size(), last_seal_.size());
  return std::ranges::equal(found, last_seal_) ? std::move(file) : nullptr;
}

std::unique_ptr<File> JournalReader::open_if_present(const JournalPosition& at) {
  return segments_.open(fs_, at.segment_path(directory_));
}

std::unique_ptr<File> JournalReader::open_segment(const JournalPosition& at) {
  std::unique_ptr<File> file = open_if_present(at);
  if (!file) fail_damaged(directory_, at, "the file is missing");
  if (file->info().size > kMaxSegmentBytes) {
    fail_damaged(directory_, at, "the file is larger than any segment can be");
  }
  return file;
}

// Reads from `position_` up to `end`, which the newest epoch does not have yet. `file` is the
// segment at `position_` if that is open already. Returns false if the visitor ends the reading.
bool JournalReader::read_epoch(std::unique_ptr<File> file,
                               const std::optional<JournalPosition>& end, const Visitor& visit) {
  const std::size_t last_segment = end ? end->segment : last_segments_.at(position_.epoch);
  for (;; ++position_.segment, position_.offset = 0, file.reset()) {
    if (!file) file = open_segment(position_);
    const bool is_last = position_.segment >= last_segment;
    const std::uint64_t file_size = file->info().size;
    const std::uint64_t size = end && is_last ? end->offset : file_size;
    const auto rest = read_records(*file, std::min(size, file_size), visit);
    if (!rest) return false;
    const bool may_be_torn = !end && is_last;
    if (position_.offset != size && (!may_be_torn || contains_record(*rest))) {
      fail_damaged(directory_, position_, rest->empty() ? "it ends early" : "a checksum is wrong");
    }
    if (is_last) return true;
  }
}

// Returns the bytes that follow the last whole record, or nothing if the visitor ends the reading.
std::optional<std::string_view> JournalReader::read_records(File& file, std::uint64_t size,
                                                            const Visitor& visit) {
  for (std::uint64_t chunk_bytes = kChunkBytes;;) {
    const std::uint64_t left = size - std::min(size, position_.offset);
    const std::string_view chunk = read_bytes(file, position_.offset, std::min(chunk_bytes, left));
    std::string_view rest = chunk;
    while (const std::optional<std::string_view> line = first_record(rest)) {
      if (!read_record(*line, visit)) return std::nullopt;
      rest.remove_prefix(line->size() + 1);
    }
    if (chunk_bytes >= left) return rest;
    chunk_bytes = rest.size() == chunk.size() ? 4 * chunk_bytes : kChunkBytes;
  }
}

// `line` is followed by its newline in the buffer.
bool JournalReader::read_record(std::string_view line, const Visitor& visit) {
  const JournalRecord record{line, directory_, position_};
  if (position_.segment == 0 && position_.offset == 0) {
    record.parse();  // An epoch's header is not a fact, so only its "seq" is checked.
  } else if (!visit(record)) {
    return false;
  }
  ++position_.records;
  position_.offset += line.size() + 1;
  last_record_end_ = position_;
  std::copy_n(line.data() + line.size() + 1 - last_seal_.size(), last_seal_.size(),
              last_seal_.begin());
  return true;
}

// The result is valid until the next call.
std::string_view JournalReader::read_bytes(File& file, std::uint64_t offset, std::uint64_t count) {
  if (buffer_.size() < count) buffer_.resize(count);
  return {buffer_.data(), file.read(offset, std::span(buffer_).first(count))};
}

JournalPosition replay_journal(FileSystem& fs, const std::string& directory,
                               const std::function<void(Value)>& visit) {
  JournalReader reader(fs, directory);
  reader.read_new([&](const JournalRecord& record) {
    visit(record.parse());
    return true;
  });
  return reader.position();
}

}  // namespace waypost
