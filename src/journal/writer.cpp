#include "journal/writer.h"

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"

namespace waypost {
namespace {

// Readers take a segment of up to twice this size.
constexpr std::size_t kWholeSegmentBytes = 512U << 20U;

void append_record(std::string& lines, std::uint64_t seq, Value fact) {
  const std::size_t start = lines.size();
  fact.map().emplace(fact.map().begin(), "seq", seq);
  append_sealed(lines, fact);
  if (lines.size() - start > kMaxRecordBytes) {
    lines.resize(start);
    refuse("A journal record is larger than the limit of {}. Keep large data out of configs.",
           readable_bytes(kMaxRecordBytes));
  }
  lines += '\n';
}

// What a killed owner wrote may still be only in the page cache, and the next epoch builds on it.
void sync_through(FileSystem& fs, const std::string& directory, const JournalPosition& end) {
  if (end.epoch > 0) open_existing(fs, end.segment_path(directory))->sync();
}

}  // namespace

JournalWriter::JournalWriter(FileSystem& fs, std::string directory, std::size_t epoch,
                             const JournalPosition& end, std::uint64_t segment_bytes)
    : fs_(fs),
      directory_(std::move(directory)),
      segment_bytes_(segment_bytes),
      position_{.epoch = epoch, .records = end.records} {
  sync_through(fs_, directory_, end);
  segment_ = create_segment();
  append(epoch_header(end));
  flush();
}

template <class Operation>
void JournalWriter::guarded(const Operation& operation) {
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) throw Error(*failure_);
  }
  try {
    operation();
  } catch (const Error& error) {
    const std::scoped_lock lock(mutex_);
    failure_ = error;
    throw;
  }
}

std::shared_ptr<File> JournalWriter::create_segment() {
  std::shared_ptr<File> file = create_new(fs_, position_.segment_path(directory_));
  fs_.sync_directory(directory_);
  return file;
}

void JournalWriter::append(Value fact) {
  append_record(unflushed_, position_.records, std::move(fact));
  ++position_.records;
}

void JournalWriter::flush() {
  if (unflushed_.empty()) return;
  guarded([this] {
    if (position_.offset >= segment_bytes_) {
      // Only the last segment may have a torn tail.
      sync();
      ++position_.segment;
      position_.offset = 0;
      std::shared_ptr<File> next = create_segment();
      const std::scoped_lock lock(mutex_);
      segment_ = std::move(next);
    }
    segment_->append(unflushed_);
  });
  position_.offset += unflushed_.size();
  unflushed_.clear();
  const std::scoped_lock lock(mutex_);
  flushed_records_ = position_.records;
}

void JournalWriter::sync() {
  const std::scoped_lock one_at_a_time(sync_mutex_);
  guarded([this] {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<File> segment = segment_;
    const std::uint64_t records = flushed_records_;
    lock.unlock();
    if (records == synced_records_) return;
    segment->sync();
    synced_records_ = records;
  });
}

void write_whole_epoch(FileSystem& fs, const std::string& directory, std::size_t epoch,
                       const JournalPosition& end, std::vector<Value> facts) {
  sync_through(fs, directory, end);
  JournalPosition at{.epoch = epoch, .records = end.records};
  std::string lines;
  append_record(lines, at.records++, epoch_header(end));
  for (Value& fact : facts) {
    if (lines.size() >= kWholeSegmentBytes) {
      replace_file(fs, at.segment_path(directory), lines, Durability::kSynced);
      lines.clear();
      ++at.segment;
    }
    append_record(lines, at.records++, std::move(fact));
  }
  replace_file(fs, at.segment_path(directory), lines, Durability::kSynced);
}

}  // namespace waypost
