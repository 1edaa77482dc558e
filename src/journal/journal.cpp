#include "journal/journal.h"

#include "fs/files.h"

namespace waypost {

Journal::Journal(FileSystem& fs, Clock& clock, const std::string& directory, ClaimOptions options)
    : fs_(fs), directory_(directory), ownership_(fs, clock, directory, std::move(options)) {}

void Journal::keep_alive_in_background() {
  maintainer_.emplace(std::chrono::milliseconds(250), [this] { maintain(); });
}

void Journal::replay(const std::function<void(Value)>& visit) {
  end_ = replay_journal(fs_, directory_, visit);
}

void Journal::replace_after(const JournalPosition& end, std::vector<Value> facts) {
  write_whole_epoch(fs_, directory_, ownership_.epoch(), end, std::move(facts));
  ownership_.check();
}

// The oldest go first, so that an earlier owner never finds its own claim without the next one.
void Journal::remove_earlier_epochs() {
  for (const std::string& name : fs_.list(directory_)) {
    const std::size_t epoch = epoch_in_name(name);
    if (epoch > 0 && epoch < ownership_.epoch()) fs_.remove(join_path(directory_, name));
  }
}

void Journal::append(Value fact) {
  if (!writer_) {
    auto writer = std::make_unique<JournalWriter>(fs_, directory_, ownership_.epoch(), end_,
                                                  fs_.log_file_bytes());
    const std::scoped_lock lock(mutex_);
    writer_ = std::move(writer);
  }
  writer_->append(std::move(fact));
}

void Journal::flush() {
  {
    const std::scoped_lock lock(mutex_);
    if (background_failure_) throw Error(*background_failure_);
  }
  if (writer_) writer_->flush();
}

void Journal::make_durable() {
  if (writer_) {
    writer_->sync();
  } else if (end_.epoch > 0) {
    // Recovery acts on what a killed owner wrote, which may still be only in the page cache.
    open_existing(fs_, end_.segment_path(directory_))->sync();
  }
  ownership_.check();
}

void Journal::maintain() {
  std::unique_lock lock(mutex_);
  JournalWriter* writer = writer_.get();
  lock.unlock();
  try {
    if (writer != nullptr) writer->sync();
    ownership_.renew_if_due();
  } catch (const Error& error) {
    // The writer remembers a failed sync and throws it again. A failed renewal is retried, and
    // loses the ownership only if another process takes over meanwhile.
    lock.lock();
    if (error.kind() == ErrorKind::kBusy) background_failure_ = error;
  }
}

}  // namespace waypost
