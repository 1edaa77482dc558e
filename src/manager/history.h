#pragma once

#include <memory>
#include <mutex>

#include "base/clock.h"
#include "base/threads.h"
#include "journal/writer.h"

// The history of a manager's run: what it reported, and when it started and ended. It is a journal
// beside the manager's own. See docs/formats.md.
namespace waypost {

// Why a process stopped training.
enum class RunEnd : std::uint8_t { kFinished, kSignalled, kFailed };

// The state that the facts of a history add up to. It is a plain value.
struct History {
  struct Report {
    std::size_t number = 0;  // It rises with each report.
    std::size_t step = 0;    // The steps that are done once the report's own step is.
    double time = 0;
    double total_seconds = 0;  // The time that the run has trained, without the work that was lost.
    Value metrics;
    bool is_after_loop = false;
  };
  // One process's time with the run.
  struct Attempt {
    double started = 0;
    std::string host;
    std::int64_t pid = 0;
    std::size_t ranks = 1;
    std::size_t first_step = 0;  // The steps that were done when it started.
    std::optional<RunEnd> end;   // It is empty while the process runs, and if it was killed.
    double ended = 0;
    std::size_t last_step = 0;  // The steps that were done when it ended.
    std::string detail;         // The signal or the error.
  };

  // A resume takes back the reports that its checkpoint does not cover, since it makes them again.
  std::vector<Report> reports;
  std::vector<Attempt> attempts;
  std::optional<std::size_t> planned_steps;

  void apply(Value fact);
};

// Checking the order means parsing each record, which a resume does not wait for.
enum class RecordCheck : std::uint8_t { kChecksum, kAlsoOrder };
// Reads to the end or to the first damage, and returns whether it was the latter.
bool meets_damage(JournalReader& reader, RecordCheck check);
// Returns the sound facts after the damage that `reader` has met, ready to be written again.
std::vector<Value> salvage_facts(JournalReader& reader);

// Follows a history, live or not. The filesystem must outlive it. It is not thread-safe.
class HistoryReader {
 public:
  enum class Reports : std::uint8_t { kKeep, kSkip };

  // `root` is the manager's directory.
  HistoryReader(FileSystem& fs, const std::string& root, Reports reports = Reports::kKeep);

  // Reads what is new. Damaged records are left out.
  const History& refresh();
  // Returns a message for the user if the last refresh met damage, or else an empty string.
  const std::string& damage() const { return damage_; }

 private:
  void apply(Value fact);

  FileSystem& fs_;
  std::string directory_;
  Reports reports_;
  std::optional<JournalReader> reader_;
  History history_;
  std::string damage_;
};

// Appends to a history, for the process that owns the manager. Training must not stop for its
// metrics, so the facts wait in memory for a sync, which a thread makes every second. If that fails
// they go on waiting, and `notify` is told. The filesystem must outlive it. It is thread-safe.
class HistoryWriter {
 public:
  using Notify = std::function<void(std::string notice)>;
  // Where a resume continues. Without `next_number`, it keeps the loop's reports up to `step`,
  // and the constructor throws if the history cannot be opened.
  struct Start {
    std::size_t step = 0;
    std::optional<std::size_t> next_number;
    std::size_t ranks = 1;
  };

  HistoryWriter(FileSystem& fs, Clock& clock, const std::string& root, const Start& start,
                Notify notify);

  std::size_t next_number() const;
  // Records a loop of `steps`, or an endless one. The reports before a new loop belong to step 0.
  void begin_loop(std::optional<std::size_t> steps, bool is_new);
  void report(std::size_t step, Value metrics, bool is_after_loop);
  void end(std::size_t step, RunEnd end, const std::string& detail);
  // Makes the facts so far durable.
  void sync();

 private:
  void append(Value fact);
  std::size_t open();

  FileSystem& fs_;
  Clock& clock_;
  std::string directory_;
  Notify notify_;

  std::mutex sync_mutex_;  // It guards writer_, so that a sync does not hold up the appends.
  std::unique_ptr<JournalWriter> writer_;  // It is null after a failure.

  mutable std::mutex mutex_;
  std::vector<Value> unsynced_;
  std::size_t next_number_ = 0;
  std::optional<PeriodicThread> syncer_;
};

}  // namespace waypost
