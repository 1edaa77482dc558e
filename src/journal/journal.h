#pragma once

#include <mutex>
#include <optional>

#include "base/threads.h"
#include "journal/ownership.h"
#include "journal/writer.h"

namespace waypost {

// A journal that this process owns and appends to. It claims the directory, replays the facts and
// begins an epoch. The filesystem and the clock must outlive it. One thread at a time replays,
// appends and flushes; make_durable says when other threads may call it.
class Journal {
 public:
  Journal(FileSystem& fs, Clock& clock, const std::string& directory, ClaimOptions options);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  // Starts a thread that renews the lease and syncs flushed facts, a few times a second.
  void keep_alive_in_background();

  // Passes each stored fact to `visit`. Call it once, before the first append. Nothing is added to
  // the journal until that append.
  void replay(const std::function<void(Value fact)>& visit);
  // Replaces whatever follows `end` with these facts, durably and in one step. The replaced files
  // stay as they are. Call it once, in place of `replay` and `append`.
  void replace_after(const JournalPosition& end, std::vector<Value> facts);
  // Removes the files of all earlier epochs. Call it after `replace_after` the start of the
  // journal.
  void remove_earlier_epochs();
  void append(Value fact);
  void flush();
  // Returns once every flushed fact is durable, and throws if this process has lost the ownership.
  // Call it before a deletion or a claim of durability. Any thread may call it once a fact has been
  // appended.
  void make_durable();
  void check_owned() const { ownership_.check(); }
  void release_at(std::string directory) { ownership_.release_at(std::move(directory)); }

 private:
  void maintain();

  FileSystem& fs_;
  std::string directory_;
  Ownership ownership_;
  JournalPosition end_;
  std::unique_ptr<JournalWriter> writer_;

  std::mutex mutex_;
  std::optional<Error> background_failure_;
  std::optional<PeriodicThread> maintainer_;
};

}  // namespace waypost
