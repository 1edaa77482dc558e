#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "fs/filesystem.h"
#include "fs/log_pieces.h"

namespace waypost {

inline constexpr std::uint64_t kMaxRecordBytes = 64U << 20U;

// A place between two records of a journal. Epoch 0 is the start of an empty journal.
struct JournalPosition {
  std::size_t epoch = 0;
  std::size_t segment = 0;
  std::uint64_t offset = 0;
  std::uint64_t records = 0;  // How many records precede the place, over all epochs.

  std::string segment_path(const std::string& directory) const;
  bool operator==(const JournalPosition&) const = default;
};

// Makes the first record of an epoch, which says where the previous epoch ends.
Value epoch_header(const JournalPosition& previous_end);

// Returns the names of the segment files in `directory` and of their pieces, oldest first.
std::vector<std::string> list_segments(FileSystem& fs, const std::string& directory);

// A record whose checksum is right, still as text. It refers to the reader's buffer, so it is
// valid only during the visit.
struct JournalRecord {
  std::string_view json;
  const std::string& directory;
  const JournalPosition& start;

  // The "seq" that the record must have. A visitor that does not call `parse` checks it itself.
  std::uint64_t expected_seq() const { return start.records; }
  // Throws kDamaged if the record has another "seq".
  Value parse() const;
};

// Reads a journal, and at each later call only what has been added to it. It needs no ownership of
// the journal: a live one reads as it stood at some recent moment.
//
// The filesystem must outlive the reader. Only one thread at a time may use a reader.
class JournalReader {
 public:
  // Returns false to end the reading before this record, which the next call then visits again.
  using Visitor = std::function<bool(const JournalRecord&)>;

  JournalReader(FileSystem& fs, std::string directory)
      : fs_(fs), directory_(std::move(directory)) {}

  // Visits the new facts in order. A torn tail is left for a later call, and whatever an owner
  // wrote after it was replaced is left out. Damage elsewhere throws kDamaged with its offset,
  // after the facts before it have been visited.
  //
  // Returns false, and visits nothing, if facts that earlier calls visited have left the journal.
  // That happens when a new owner cuts them off or the files are replaced. The caller then needs a
  // new reader. A first call always returns true.
  bool read_new(const Visitor& visit);

  // Where the last call stopped. A new epoch continues from there.
  const JournalPosition& position() const { return position_; }
  // The end of the last record that was read. After damage, a new epoch continues from there.
  const JournalPosition& last_record_end() const { return last_record_end_; }
  // Visits the facts after that record whose checksums are right, whatever is missing between them.
  void read_past_damage(const std::function<void(Value fact)>& visit);

 private:
  using Seal = std::array<char, 40>;  // The end of a record, which includes its checksum.

  void find_last_segments();
  std::size_t newest_epoch_before(std::size_t limit);
  std::optional<JournalPosition> read_header(std::size_t epoch);
  std::unique_ptr<File> reopen_last_segment();
  std::unique_ptr<File> open_segment(const JournalPosition& at);
  std::unique_ptr<File> open_if_present(const JournalPosition& at);
  bool read_epoch(std::unique_ptr<File> file, const std::optional<JournalPosition>& end,
                  const Visitor& visit);
  std::optional<std::string_view> read_records(File& file, std::uint64_t size,
                                               const Visitor& visit);
  bool read_record(std::string_view line, const Visitor& visit);
  std::string_view read_bytes(File& file, std::uint64_t offset, std::uint64_t count);

  FileSystem& fs_;
  std::string directory_;
  std::map<std::size_t, std::size_t, std::greater<>> last_segments_;  // By epoch, newest first.
  PiecedLogs segments_;
  JournalPosition position_;
  // The end of the last record read. It lags behind `position_` when a new segment has no whole
  // record yet.
  JournalPosition last_record_end_;
  Seal last_seal_{};
  std::string buffer_;
};

// Passes each fact of a journal to `visit`, as a first JournalReader::read_new finds them, and
// returns where the journal ends.
JournalPosition replay_journal(FileSystem& fs, const std::string& directory,
                               const std::function<void(Value fact)>& visit);

}  // namespace waypost
