#pragma once

#include <mutex>
#include <optional>

#include "base/threads.h"
#include "journal/ownership.h"
#include "journal/writer.h"

namespace waypost {

// An owned journal, open for appending: claims the directory, replays it, and begins an epoch.
class Journal {
 public:
  Journal(FileSystem& fs, Clock& clock, const std::string& directory, ClaimOptions options);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  // From now on a thread renews the lease and syncs what was flushed, a few times a second.
  void keep_alive_in_background();

  // Call once, before the first append. Nothing is added to the journal until then.
  void replay(const std::function<void(Value fact)>& visit);
  void append(Value fact);
  void flush();
  // Returns when every flushed fact is durable and this is still the owner. Call it before a
  // deletion or a claim of durability. Safe on any thread once a fact has been appended.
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
