#include "agent/background_store.h"

#include <algorithm>

#include "fs/files.h"
#include "os/limits.h"

namespace waypost {
namespace {

constexpr std::size_t kStoreThreads = 16;
constexpr std::size_t kRecentCheckpoints = 64;
constexpr std::size_t kMaxKeptSnapshots = 64;

}  // namespace

BackgroundStore::BackgroundStore(Poller& poller, Store& store, std::uint64_t memory_cap)
    : poller_(poller), store_(store), buffers_(memory_cap), threads_(kStoreThreads) {}

BackgroundStore::~BackgroundStore() {
  // A checkpoint that is still being read is deleted at the next resume.
  for (const std::string& directory : leased_) error_of([&] { store_.remove(directory); });
}

void BackgroundStore::request_buffer(std::uint64_t bytes, std::uint64_t user, bool has_peers,
                                     std::function<void(BufferHold)> on_granted) {
  if (!buffers_.can_ever_hold(bytes)) {
    on_granted(nullptr);
    return;
  }
  requests_.push_back({bytes, user, has_peers, std::move(on_granted)});
  serve_requests();
}

void BackgroundStore::cancel_requests(std::uint64_t user) {
  std::erase_if(requests_, [user](const BufferRequest& request) { return request.user == user; });
  serve_requests();
}

void BackgroundStore::serve_requests() {
  while (!requests_.empty()) {
    BufferHold buffer;
    // Under a limit on memory or descriptors, the worker can still write its state itself.
    const bool is_refused =
        error_of([&] {
          buffer = buffers_.try_acquire(requests_.front().bytes, requests_.front().user);
        }).has_value();
    if (!buffer && evict_kept_snapshot()) continue;
    if (!buffer && !is_refused &&
        (jobs_in_flight_ > 0 || std::ranges::none_of(requests_, &BufferRequest::has_peers)))
      return;
    const BufferRequest request = std::move(requests_.front());
    requests_.pop_front();
    request.on_granted(std::move(buffer));
  }
}

void BackgroundStore::keep(const command::KeepSnapshot& command) {
  std::erase_if(
      kept_, [&](const KeptSnapshot& each) { return each.command.directory == command.directory; });
  if (kept_.size() >= kMaxKeptSnapshots) evict_kept_snapshot();
  const PendingCheckpoint& pending = pending_checkpoints_.at(command.pending.handle);
  KeptSnapshot& added = kept_.emplace_back(KeptSnapshot{command, {pending.snapshot}});
  for (const PendingCheckpoint& part : pending.parts) added.buffers.push_back(part.snapshot);
  serve_requests();
}

// Evicts only a snapshot that nothing but the pool and kept_ holds. Any other is unwritten or is
// being resumed from, so evicting it would free no memory.
bool BackgroundStore::evict_kept_snapshot() {
  const auto found = std::ranges::find_if(
      kept_, [](const KeptSnapshot& each) { return each.buffers[0].use_count() == 2; });
  if (found == kept_.end()) return false;
  kept_.erase(found);
  return true;
}

std::pair<std::vector<BufferHold>, Value> BackgroundStore::find_kept(
    const command::Restore& restore) const {
  // The snapshot's worker has ended, so a copy from a GPU has either finished or failed.
  const auto is_whole = [](const BufferHold& buffer) {
    return !buffer->is_filling() && !error_of([&] { buffer->contents(); });
  };
  for (const auto& [command, buffers] : kept_) {
    if (command.directory != restore.directory || command.checkpoint != restore.checkpoint)
      continue;
    if (std::ranges::all_of(buffers, is_whole)) return {buffers, command.pending.cursor};
  }
  return {};
}

std::uint64_t BackgroundStore::add(PendingCheckpoint pending) {
  pending_checkpoints_[++next_handle_] = std::move(pending);
  return next_handle_;
}

void BackgroundStore::join(std::uint64_t whole, std::uint64_t part, std::size_t rank) {
  pending_checkpoints_.at(whole)
      .parts.emplace_back(std::move(pending_checkpoints_.extract(part).mapped()))
      .rank = rank;
}

void BackgroundStore::discard(std::uint64_t handle) {
  for (PendingCheckpoint& part : std::exchange(pending_checkpoints_.at(handle).parts, {}))
    discard(add(std::move(part)));
  const PendingCheckpoint& held = pending_checkpoints_.at(handle);
  const auto release = [this, handle](const std::optional<Error>& /*error*/) {
    pending_checkpoints_.erase(handle);
    serve_requests();
  };
  if (held.staged_directory.empty() && !(held.snapshot && held.snapshot->is_filling())) {
    release(std::nullopt);
    return;
  }
  run(
      [this, &held] {
        store_.discard(held);
        if (held.snapshot) held.snapshot->contents();
      },
      release);
}

void BackgroundStore::hand_over(
    std::uint64_t handle,
    std::function<void(const std::string&, const std::optional<Error>&)> done) {
  const auto name = std::make_shared<std::string>();
  run([this, name, held = &pending_checkpoints_.at(handle)] { *name = store_.hand_over(*held); },
      [this, name, handle, done = std::move(done)](const std::optional<Error>& error) {
        pending_checkpoints_.erase(handle);
        done(*name, error);
      });
}

void BackgroundStore::commit(std::uint64_t handle, std::string parent, std::size_t id, Value about,
                             std::function<void(const Commit&, const std::optional<Error>&)> done) {
  // The checkpoint stays in the map, so that only this thread ever touches its BufferHold.
  const auto result = std::make_shared<Commit>();
  run([this, result, held = &pending_checkpoints_.at(handle), parent, id,
       about = std::move(about)] { *result = store_.commit(*held, parent, id, about); },
      [this, result, handle, parent, done = std::move(done)](const std::optional<Error>& error) {
        pending_checkpoints_.erase(handle);
        serve_requests();
        if (!result->footprint.shared.empty()) recent_.push_back(join_path(parent, result->name));
        if (recent_.size() > kRecentCheckpoints) recent_.pop_front();
        done(*result, error);
      });
}

void BackgroundStore::remove(std::string directory, Done done) {
  std::erase(recent_, directory);
  std::vector<std::string> directories = std::exchange(leased_, {});
  directories.push_back(std::move(directory));
  for (const std::string& each : directories) {
    const auto is_leased = std::make_shared<bool>();
    run([this, each, is_leased] { *is_leased = !store_.remove(each); },
        [this, each, is_leased, done](const std::optional<Error>& error) {
          if (*is_leased) leased_.push_back(each);
          done(error);
        });
  }
}

void BackgroundStore::run(std::function<void()> job, Done done) {
  threads_.submit([this, job = std::move(job), done = std::move(done)] {
    std::optional<Error> error = error_of(job);
    if (error) error = with_limit_advice(*error);
    poller_.post([this, done, error] {
      --jobs_in_flight_;
      done(error);
      serve_requests();
    });
  });
  ++jobs_in_flight_;
}

}  // namespace waypost
