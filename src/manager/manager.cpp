#include "manager/manager.h"

#include <algorithm>

#include "base/json.h"
#include "fs/files.h"
#include "os/machine.h"
#include "store/snapshot.h"

namespace waypost {
namespace {

// As for a trial: more would raise what a kill can cost.
constexpr std::size_t kMaxUnwritten = 3;
constexpr std::size_t kMaxMetricsBytes = 16U << 20U;
// More threads than this add no memory bandwidth.
constexpr std::size_t kMaxCopyThreads = 16;

void check_metrics(const Value& metrics, const std::optional<Objective>& objective) {
  if (to_json(metrics).size() > kMaxMetricsBytes) {
    refuse("The metrics take more than {}. Put large data in the checkpoint.",
           readable_bytes(kMaxMetricsBytes));
  }
  const Value* score = objective ? metrics.find_nested(objective->metric) : nullptr;
  if (score != nullptr && !score->as_number()) {
    refuse("The score '{}' must be a number, not {}.", objective->metric, preview(*score));
  }
}

}  // namespace

MemoryCheckpoint::MemoryCheckpoint(FileSystem& fs, std::size_t id, PendingCheckpoint pending)
    : fs_(fs), id_(id), draft_(std::move(pending)), pid_(::getpid()) {}

MemoryCheckpoint::~MemoryCheckpoint() {
  if (draft_.staged_directory.empty() || pid_ != ::getpid()) return;
  error_of([this] { remove_tree(fs_, draft_.staged_directory); });
}

Manager::Manager(FileSystem& fs, Clock& clock, std::string root, ManagedStore::Options options)
    : fs_(fs),
      store_(fs, clock, std::move(root), std::move(options)),
      copy_threads_(std::min(allowed_cpus(), kMaxCopyThreads)),
      buffers_(store_.settings()["max_memory_bytes"].optional_count().value_or(
          BufferPool::default_cap())) {}

void Manager::wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done,
                         const OnWait& on_wait) {
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), done)) {
    lock.unlock();
    if (on_wait) {
      for (const std::string& notice : store_.take_notices()) on_wait(notice);
      try {
        on_wait({});
      } catch (...) {
        // Whoever has given up waiting will not want the exit to wait out an outage either.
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
  const std::size_t last = queue_.back().entry.id;
  // If that one is superseded, what took its place is awaited instead.
  wait_until(lock, [&] { return queue_.empty() || finished_through_ >= last; }, on_wait);
}

void Manager::wait(const OnWait& on_wait) {
  drain(on_wait);
  throw_failure();
}

void Manager::claim(const OnWait& on_wait) {
  if (store_.is_broken()) wait(on_wait);
  store_.claim(on_wait);
}

void Manager::release(const OnWait& on_wait) {
  const std::scoped_lock turn(save_mutex_);
  drain(on_wait);
  store_.release();
  const std::scoped_lock lock(mutex_);
  buffers_.free_unused();
}

Manager::InMemory Manager::newest_in_memory(const OnWait& on_wait) {
  std::unique_lock lock(mutex_);
  // The commit of a newer checkpoint ends it.
  const auto is_settled = [this] {
    return !memory_ || queue_.empty() || queue_.back().entry.id < memory_->id();
  };
  wait_until(lock, is_settled, on_wait);
  InMemory newest = memory_;
  lock.unlock();
  throw_failure();
  return newest;
}

std::variant<Manager::Pending, Manager::InMemory> Manager::save(const CheckpointSource& source,
                                                                Value metrics, Storage storage,
                                                                const OnWait& on_wait) {
  const std::scoped_lock turn(save_mutex_);
  throw_failure();
  const bool competes = storage != Storage::kMemory && store_.policy().count != 0U;
  if (competes) {
    claim(on_wait);
    check_metrics(metrics, store_.policy().objective);
  }
  CatalogEntry entry{.id = SIZE_MAX, .metrics = std::move(metrics)};
  std::unique_lock lock(mutex_);
  const bool persistent =
      competes && (storage == Storage::kPersistent || would_be_among_best(entry));
  if (persistent) wait_until(lock, [this] { return queue_.size() <= kMaxUnwritten; }, on_wait);
  lock.unlock();
  PendingCheckpoint pending = take_draft(source, persistent, on_wait);
  entry.id = std::max(next_id_, store_.next_id());
  next_id_ = entry.id + 1;

  if (persistent) return enqueue({std::move(entry), std::move(pending)});
  lock.lock();
  return memory_ = std::make_shared<const MemoryCheckpoint>(fs_, entry.id, std::move(pending));
}

Manager::Pending Manager::save_together(const CheckpointSource& source, Value metrics,
                                        const RankRendezvous& rendezvous, const OnWait& on_wait) {
  const std::scoped_lock turn(save_mutex_);
  try {
    throw_failure();
    if (rendezvous.is_host()) check_metrics(metrics, store_.policy().objective);
    std::unique_lock lock(mutex_);
    wait_until(lock, [this] { return queue_.size() <= kMaxUnwritten; }, on_wait);
    lock.unlock();
    PendingCheckpoint pending = take_draft(source, true, on_wait);
    CatalogEntry entry{.id = std::max(next_id_, store_.next_id()), .metrics = std::move(metrics)};
    next_id_ = entry.id + 1;
    return enqueue({std::move(entry), std::move(pending), rendezvous});
  } catch (const std::exception& error) {
    rendezvous.give_up(Error(ErrorKind::kRuntime, error.what()));
    throw;
  }
}

Manager::Pending Manager::enqueue(Queued queued) {
  const std::scoped_lock lock(mutex_);
  Pending pending = queue_.emplace_back(std::move(queued)).outcome.get_future();
  drop_superseded();
  writer_.submit([this] { write_next(); });
  return pending;
}

std::vector<CatalogEntry> Manager::entries_once_written() const {
  std::vector<CatalogEntry> entries = store_.entries();
  for (const Queued& queued : queue_) {
    if (entries.empty() || entries.back().id < queued.entry.id) entries.push_back(queued.entry);
  }
  return entries;
}

bool Manager::would_be_among_best(const CatalogEntry& candidate) const {
  const ManagerPolicy policy = store_.policy();
  if (!policy.count) return true;
  const auto rank = policy.rank(candidate).rank();
  const auto better = std::ranges::count_if(
      entries_once_written(), [&](const auto& entry) { return policy.rank(entry).rank() > rank; });
  return std::cmp_less(better, *policy.count);
}

// Null if there is no room, and no write will make any.
BufferHold Manager::acquire_buffer(std::uint64_t bytes, const OnWait& on_wait) {
  if (!buffers_.can_ever_hold(bytes)) return nullptr;
  BufferHold buffer;
  std::unique_lock lock(mutex_);
  wait_until(
      lock, [&] { return (buffer = buffers_.try_acquire(bytes, 0)) || queue_.empty(); }, on_wait);
  if (buffer) return buffer;
  // This save is about to take its place anyway.
  if (memory_ && memory_->pending().snapshot) memory_.reset();
  return buffers_.try_acquire(bytes, 0);
}

PendingCheckpoint Manager::take_draft(const CheckpointSource& source, bool persistent,
                                      const OnWait& on_wait) {
  PendingCheckpoint pending;
  if (source.state) {
    const SnapshotPlan plan(*source.state);
    pending.snapshot = acquire_buffer(plan.bytes(), on_wait);
    if (pending.snapshot) {
      pending.snapshot->filling = plan.copy_into(pending.snapshot->memory, copy_threads_);
    }
    pending.streamed = !pending.snapshot;
  }
  if (!persistent && pending.snapshot) return pending;
  if (!persistent) claim(on_wait);
  SharedFiles* stream_with = pending.streamed ? &store_.store().shared_files() : nullptr;
  pending.staged_directory = stage_files(fs_, store_.root(), source, stream_with, store_.root());
  return pending;
}

void Manager::drop_superseded() {
  // The room that the unwritten ones take is not known yet.
  ManagerPolicy by_count = store_.policy();
  by_count.max_bytes.reset();
  if (queue_.size() <= 2 || by_count.keeps_all()) return;
  for (const std::size_t id : by_count.victims(entries_once_written())) {
    const auto waiting = std::find_if(std::next(queue_.begin()), queue_.end(),
                                      [id](const Queued& each) { return each.entry.id == id; });
    if (waiting == queue_.end() || waiting->rendezvous) continue;
    waiting->outcome.set_exception(std::make_exception_ptr(Error(
        ErrorKind::kInvalid,
        "This checkpoint was never written: a later save came first, and retention would have "
        "deleted it. Pin a checkpoint to keep it.")));
    superseded_.push_back({.staged_directory = waiting->pending.staged_directory});
    queue_.erase(waiting);
  }
}

std::string Manager::write(Queued& queued) {
  const std::optional<RankRendezvous>& rendezvous = queued.rendezvous;
  if (!rendezvous) return store_.commit(queued.pending, queued.entry.id, queued.entry.metrics);
  if (!rendezvous->is_host()) return write_part(queued);
  try {
    queued.pending.parts = rendezvous->await_parts();
    std::string path = store_.commit(queued.pending, queued.entry.id, queued.entry.metrics);
    rendezvous->announce(base_name(path));
    return path;
  } catch (const Error& error) {
    store_.store().discard(queued.pending);
    rendezvous->give_up(error);
    throw;
  }
}

std::string Manager::write_part(Queued& queued) {
  PendingCheckpoint& pending = queued.pending;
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
    queued.rendezvous->hand_in(pending);
  } catch (const Error& error) {
    store_.store().discard(pending);
    queued.rendezvous->give_up(error);
    throw;
  }
  std::string path = join_path(store_.root(), queued.rendezvous->await_commit());
  shared.forget(std::exchange(last_joint_checkpoint_, path));
  shared.add_checkpoint(path);
  return path;
}

void Manager::write_next() {
  std::unique_lock lock(mutex_);
  if (queue_.empty()) return;
  Queued& next = queue_.front();
  const std::vector<PendingCheckpoint> superseded = std::exchange(superseded_, {});
  lock.unlock();
  for (const PendingCheckpoint& pending : superseded) store_.store().discard(pending);

  std::string path;
  std::optional<Error> error = error_of([&] { path = write(next); });
  if (error) {
    error = Error(error->kind(), text("A checkpoint could not be saved. {}", error->what()),
                  error->system_code());
    next.outcome.set_exception(std::make_exception_ptr(*error));
  } else {
    next.outcome.set_value(path);
    lock.lock();
    next.pending = {};
    if (memory_ && memory_->id() < next.entry.id) memory_.reset();
    changed_.notify_all();
    lock.unlock();
    if (!next.rendezvous || next.rendezvous->is_host()) error = error_of([this] { store_.tidy(); });
  }
  lock.lock();
  if (!failure_) failure_ = std::move(error);
  finished_through_ = next.entry.id;
  queue_.pop_front();
  changed_.notify_all();
}

}  // namespace waypost
