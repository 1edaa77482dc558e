#include "manager/manager.h"

#include <algorithm>

#include "base/json.h"
#include "fs/files.h"
#include "os/machine.h"
#include "os/mounts.h"
#include "store/snapshot.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxMetricsBytes = 16U << 20U;
// More threads than this add no memory bandwidth.
constexpr std::size_t kMaxCopyThreads = 16;

}  // namespace

MemoryCheckpoint::MemoryCheckpoint(FileSystem& fs, std::size_t id, PendingCheckpoint pending)
    : fs_(fs), id_(id), pending_(std::move(pending)), pid_(::getpid()) {}

MemoryCheckpoint::~MemoryCheckpoint() {
  if (pending_.staged_directory.empty() || pid_ != ::getpid()) return;
  error_of([this] { remove_tree(fs_, pending_.staged_directory); });
}

Manager::Manager(FileSystem& fs, Clock& clock, std::string root, ManagedStore::Options options)
    : fs_(fs),
      clock_(clock),
      store_(fs, clock, std::move(root), std::move(options)),
      copy_threads_(std::min(allowed_cpus(), kMaxCopyThreads)),
      buffers_(store_.settings()["max_memory_bytes"].optional_count().value_or(
          BufferPool::default_cap())) {
  // With nothing to read, this is a writer, which should not train for an epoch before it learns.
  if (!store_.is_in_bucket() && store_.next_id() == 0 && store_.policy().persists() &&
      !exists(fs_, join_path(store_.root(), kJournalName))) {
    require_commit_support(store_.root(), StoreUse::kMayOnlyRead);
  }
}

void Manager::check_metrics(const Value& metrics) const {
  if (to_json(metrics).size() > kMaxMetricsBytes) {
    refuse("The metrics take more than {}. Put large data in the checkpoint.",
           readable_bytes(kMaxMetricsBytes));
  }
  const std::optional<Objective> objective = store_.policy().objective();
  const Value* score = objective ? metrics.find_nested(objective->metric) : nullptr;
  if (score != nullptr && !score->as_number()) {
    refuse("The score '{}' must be a number, not {}.", objective->metric, preview(*score));
  }
}

void Manager::wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done,
                         const OnWait& on_wait) {
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), done)) {
    lock.unlock();
    if (on_wait) {
      for (const std::string& notice : store_.take_notices()) on_wait(notice);
      try {
        on_wait({});
      } catch (...) {
        // A caller that has stopped waiting does not want its exit to wait out an outage either.
        if (const Mirror* mirror = store_.store().mirror()) mirror->bucket().cancel_retries();
        throw;
      }
    }
    lock.lock();
  }
}

void Manager::throw_failure() {
  const std::scoped_lock lock(mutex_);
  if (const std::optional<Error> failure = std::exchange(failure_, {})) throw Error(*failure);
}

void Manager::drain(const OnWait& on_wait) {
  std::unique_lock lock(mutex_);
  if (queue_.empty()) return;
  const std::size_t last = queue_.newest().id;
  wait_until(lock, [&] { return queue_.has_finished(last); }, on_wait);
}

void Manager::wait(const OnWait& on_wait) {
  drain(on_wait);
  sync_history();
  throw_failure();
}

void Manager::claim(const OnWait& on_wait) {
  if (store_.is_broken()) wait(on_wait);
  store_.claim(on_wait);
  commands_.start();
}

void Manager::release(const OnWait& on_wait) {
  const std::scoped_lock turn(save_mutex_);
  drain(on_wait);
  std::unique_lock lock(mutex_);
  wait_until(lock, [this] { return buffers_in_preparation_ == 0; }, on_wait);
  buffers_.free_unused();
  std::shared_ptr<HistoryWriter> history = std::exchange(history_, nullptr);
  lock.unlock();
  if (history) history->sync();
  history.reset();
  commands_.stop();
  store_.release();
}

void Manager::begin_history(const HistoryWriter::Start& start, const OnWait& on_wait) {
  claim(on_wait);
  auto history = std::make_shared<HistoryWriter>(
      store_.records(), clock_, store_.root(), start,
      [this](std::string notice) { store_.notify(std::move(notice)); });
  const std::vector<CatalogEntry> entries = store_.entries();
  const std::scoped_lock lock(mutex_);
  history_.swap(history);
  if (!entries.empty()) last_save_time_ = entries.back().label.time;
}

std::shared_ptr<HistoryWriter> Manager::history() {
  const std::scoped_lock lock(mutex_);
  if (!history_) refuse("Another CheckpointManager has taken over {}.", store_.root());
  return history_;
}

void Manager::sync_history() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<HistoryWriter> history = history_;
  lock.unlock();
  if (history) history->sync();
}

void Manager::prepare_buffer(std::uint64_t bytes, SharedBuffer::Access access) {
  const std::scoped_lock lock(mutex_);
  // A save that is under way has a buffer already.
  if (!queue_.empty()) return;
  ++buffers_in_preparation_;
  writer_.submit([this, bytes, access] {
    std::unique_lock preparing(mutex_);
    BufferHold buffer;
    // A save reports the failure, if it meets the same one.
    error_of([&] { buffer = buffers_.try_acquire(bytes, 0, access); });
    preparing.unlock();
    if (buffer) error_of([&] { buffer->memory.warm(bytes, copy_threads_); });
    preparing.lock();
    buffer.reset();
    --buffers_in_preparation_;
    changed_.notify_all();
  });
}

bool Manager::is_save_due(const CheckpointLabel& label) {
  const ManagerPolicy policy = store_.policy();
  const std::size_t frequency = policy.frequency();
  const SeriesRules& rules = policy.rules();
  const std::scoped_lock lock(mutex_);
  if (!label.is_mid_step) {
    if (rules.is_milestone(label.step)) return true;
    if (frequency > 0 && label.step && *label.step % frequency == 0) return true;
    // The candidate has id 0, so that it loses a tie.
    const bool has_score = policy.describe({.label = label}).score > Score();
    if (has_score && store_.would_be_among_best(unwritten_entries(), {.label = label})) return true;
  }
  if (rules.period_of(clock_.wall()) != rules.period_of(last_save_time_)) return true;
  return frequency == 0 && queue_.empty() && buffers_in_preparation_ == 0 &&
         costs_.can_afford_save(clock_.steady());
}

void Manager::note_blocked(double seconds) {
  const std::scoped_lock lock(mutex_);
  costs_.saved_at = clock_.steady();
  costs_.blocked_seconds = seconds;
}

Manager::MemoryCheckpointPtr Manager::newest_in_memory(const OnWait& on_wait) {
  std::unique_lock lock(mutex_);
  // The commit of a newer checkpoint drops the memory checkpoint, so that commit is awaited.
  const auto is_settled = [this] {
    return !memory_ || queue_.empty() || queue_.newest().id < memory_->id();
  };
  wait_until(lock, is_settled, on_wait);
  MemoryCheckpointPtr newest = memory_;
  lock.unlock();
  throw_failure();
  return newest;
}

std::variant<Manager::CommitFuture, Manager::MemoryCheckpointPtr> Manager::save(
    const CheckpointSource& source, CheckpointLabel label, Storage storage, const OnWait& on_wait) {
  const std::scoped_lock turn(save_mutex_);
  throw_failure();
  const bool may_persist = storage != Storage::kMemory && store_.policy().persists();
  if (may_persist) {
    claim(on_wait);
    check_metrics(label.metrics);
  }
  std::unique_lock lock(mutex_);
  if (may_persist &&
      (storage == Storage::kPersistent || !store_.policy().count() ||
       store_.would_be_among_best(unwritten_entries(), {.id = SIZE_MAX, .label = label}))) {
    wait_while_backlogged(lock, on_wait);
    lock.unlock();
    PendingCheckpoint pending = take_pending(source, Destination::kDisk, on_wait);
    return enqueue({std::move(label), std::move(pending)});
  }
  lock.unlock();
  PendingCheckpoint pending = take_pending(source, Destination::kMemory, on_wait);
  const std::size_t id = take_id();
  lock.lock();
  return memory_ = std::make_shared<const MemoryCheckpoint>(fs_, id, std::move(pending));
}

Manager::CommitFuture Manager::save_together(const CheckpointSource& source, CheckpointLabel label,
                                             const RankRendezvous& rendezvous,
                                             const OnWait& on_wait) {
  const std::scoped_lock turn(save_mutex_);
  try {
    rendezvous.arrive();
    throw_failure();
    if (rendezvous.is_rank_zero()) check_metrics(label.metrics);
    std::unique_lock lock(mutex_);
    wait_while_backlogged(lock, on_wait);
    lock.unlock();
    PendingCheckpoint pending = take_pending(source, Destination::kDisk, on_wait);
    return enqueue({std::move(label), std::move(pending), rendezvous});
  } catch (const std::exception& error) {
    rendezvous.announce_failure(Error(ErrorKind::kRuntime, error.what()));
    throw;
  }
}

void Manager::wait_while_backlogged(std::unique_lock<std::mutex>& lock, const OnWait& on_wait) {
  wait_until(lock, [this] { return !queue_.is_backlogged(); }, on_wait);
}

std::size_t Manager::take_id() {
  next_id_ = std::max(next_id_, store_.next_id());
  return next_id_++;
}

Manager::CommitFuture Manager::enqueue(Save save) {
  CommitFuture future = save.outcome.get_future();
  save.delay = std::make_unique<TerminationDelay>();
  save.label.time = to_whole_microseconds(clock_.wall());
  const bool is_joint = save.rendezvous.has_value();
  QueuedSave queued{.id = take_id(), .save = std::move(save), .may_be_superseded = !is_joint};
  const std::scoped_lock lock(mutex_);
  last_save_time_ = queued.save.label.time;
  const auto unwanted_ids = [this] { return store_.unwanted_ids(unwritten_entries()); };
  for (QueuedSave& superseded : queue_.push(std::move(queued), unwanted_ids)) {
    superseded.save.outcome.set_exception(std::make_exception_ptr(Error(
        ErrorKind::kInvalid,
        "This checkpoint was never written: a later save came first, and retention would have "
        "deleted it. Pin a checkpoint to keep it.")));
    superseded_.push_back({.staged_directory = superseded.save.pending.staged_directory});
  }
  writer_.submit([this] { write_next(); });
  return future;
}

std::vector<CatalogEntry> Manager::unwritten_entries() const {
  std::vector<CatalogEntry> entries;
  for (const QueuedSave& queued : queue_.entries()) {
    entries.push_back({.id = queued.id, .label = queued.save.label});
  }
  return entries;
}

// Returns null if the buffers cannot hold `bytes`, even after every queued write.
BufferHold Manager::acquire_buffer(std::uint64_t bytes, SharedBuffer::Access access,
                                   const OnWait& on_wait) {
  if (!buffers_.can_ever_hold(bytes)) return nullptr;
  BufferHold buffer;
  std::unique_lock lock(mutex_);
  wait_until(lock, [this] { return buffers_in_preparation_ == 0; }, on_wait);
  wait_until(
      lock, [&] { return (buffer = buffers_.try_acquire(bytes, 0, access)) || queue_.empty(); },
      on_wait);
  if (buffer) return buffer;
  // This save is about to replace the memory checkpoint anyway.
  if (memory_ && memory_->pending().snapshot) memory_.reset();
  return buffers_.try_acquire(bytes, 0, access);
}

PendingCheckpoint Manager::take_pending(const CheckpointSource& source, Destination destination,
                                        const OnWait& on_wait) {
  PendingCheckpoint pending;
  if (source.state) {
    const SnapshotPlan plan(*source.state);
    // The runtime of a GPU maps the buffer by its descriptor.
    using enum SharedBuffer::Access;
    pending.snapshot = acquire_buffer(
        plan.bytes(), source.state->device.snapshot ? kShared : kThisProcess, on_wait);
    if (pending.snapshot) {
      pending.snapshot->filling = plan.copy_into(pending.snapshot->memory, copy_threads_);
    }
    pending.streamed = !pending.snapshot;
  }
  if (destination == Destination::kMemory) {
    if (pending.snapshot) return pending;
    // Files, or a state that no buffer can hold, go to the staging area, which needs the ownership.
    claim(on_wait);
  }
  SharedFiles* stream_with = pending.streamed ? &store_.store().shared_files() : nullptr;
  pending.staged_directory = stage_files(fs_, store_.root(), source, stream_with, store_.root());
  return pending;
}

// A resume makes no report again that the checkpoint covers, so those must be durable first.
std::string Manager::commit(const QueuedSave& queued) {
  sync_history();
  return store_.commit(queued.save.pending, queued.id, queued.save.label);
}

std::string Manager::write(QueuedSave& queued) {
  Save& save = queued.save;
  const std::optional<RankRendezvous>& rendezvous = save.rendezvous;
  if (!rendezvous) return commit(queued);
  if (!rendezvous->is_rank_zero()) return write_part(save);
  try {
    save.pending.parts = rendezvous->await_parts();
    std::string path = commit(queued);
    rendezvous->announce_commit(base_name(path));
    return path;
  } catch (const Error& error) {
    store_.store().discard(save.pending);
    rendezvous->announce_failure(error);
    throw;
  }
}

std::string Manager::write_part(Save& save) {
  PendingCheckpoint& pending = save.pending;
  SharedFiles& shared = store_.store().shared_files();
  try {
    if (pending.snapshot) {
      std::string& directory = pending.staged_directory;
      if (directory.empty()) directory = make_staging_directory(fs_, store_.root());
      Manifest manifest;
      write_state(fs_, directory, read_snapshot(pending.snapshot->contents()), &shared, manifest);
      write_manifest(fs_, directory, manifest);
      shared.forget(directory);
    }
    save.rendezvous->submit_part(pending);
  } catch (const Error& error) {
    store_.store().discard(pending);
    save.rendezvous->announce_failure(error);
    throw;
  }
  std::string path = join_path(store_.root(), save.rendezvous->await_commit());
  shared.forget(std::exchange(last_joint_checkpoint_, path));
  shared.add_checkpoint(path);
  return path;
}

void Manager::write_next() {
  std::unique_lock lock(mutex_);
  if (queue_.empty()) return;
  // Only this thread removes the front save, so it may use the save without the lock.
  QueuedSave& next = queue_.front();
  const std::vector<PendingCheckpoint> superseded = std::exchange(superseded_, {});
  lock.unlock();
  for (const PendingCheckpoint& pending : superseded) store_.store().discard(pending);

  const double began = clock_.steady();
  std::string path;
  std::optional<Error> error = error_of([&] { path = write(next); });
  if (error) {
    error = Error(error->kind(), text("A checkpoint could not be saved. {}", error->what()),
                  error->system_code());
  } else {
    next.save.outcome.set_value(path);
    lock.lock();
    next.save.pending = {};
    if (memory_ && memory_->id() < next.id) memory_.reset();
    changed_.notify_all();
    lock.unlock();
    if (!next.save.rendezvous || next.save.rendezvous->is_rank_zero()) {
      error = error_of([this] { store_.tidy(); });
    }
  }
  lock.lock();
  costs_.write_seconds = clock_.steady() - began;
  // This is under the lock, so whoever sees the save fail gets the failure from the next call too.
  if (error && path.empty()) next.save.outcome.set_exception(std::make_exception_ptr(*error));
  if (!failure_) failure_ = std::move(error);
  if (path.empty()) {
    queue_.fail_write();
  } else {
    queue_.finish_write();
  }
  changed_.notify_all();
}

}  // namespace waypost
