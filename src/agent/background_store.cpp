#include "agent/background_store.h"

#include <algorithm>

#include "fs/files.h"

namespace waypost {
namespace {

constexpr std::size_t kStoreThreads = 16;
constexpr std::size_t kRecentCheckpoints = 64;
constexpr std::size_t kMaxKeptSnapshots = 64;

}  // namespace

BackgroundStore::BackgroundStore(Poller& poller, Store& store, std::uint64_t memory_cap)
    : poller_(poller), store_(store), buffers_(memory_cap), threads_(kStoreThreads) {}

BackgroundStore::~BackgroundStore() {
  // What is still being read goes at the next resume.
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
  std::erase_if(requests_, [user](const Request& request) { return request.user == user; });
  serve_requests();
}

void BackgroundStore::serve_requests() {
  while (!requests_.empty()) {
    BufferHold buffer = buffers_.try_acquire(requests_.front().bytes, requests_.front().user);
    if (!buffer && give_up_one_kept()) continue;
    if (!buffer && (unfinished_ > 0 || std::ranges::none_of(requests_, &Request::has_peers)))
      return;
    const Request request = std::move(requests_.front());
    requests_.pop_front();
    request.on_granted(std::move(buffer));
  }
}

void BackgroundStore::keep(const command::KeepSnapshot& order) {
  std::erase_if(kept_, [&](const Kept& each) { return each.order.directory == order.directory; });
  if (kept_.size() >= kMaxKeptSnapshots) give_up_one_kept();
  const PendingCheckpoint& pending = pending_checkpoints_.at(order.pending.handle);
  Kept& added = kept_.emplace_back(Kept{order, {pending.snapshot}});
  for (const PendingCheckpoint& part : pending.parts) added.buffers.push_back(part.snapshot);
  serve_requests();
}

// Only one that would become free: any other is unwritten, or is being resumed from.
bool BackgroundStore::give_up_one_kept() {
  const auto found = std::ranges::find_if(
      kept_, [](const Kept& each) { return each.buffers[0].use_count() == 2; });
  if (found == kept_.end()) return false;
  kept_.erase(found);
  return true;
}

std::pair<std::vector<BufferHold>, Value> BackgroundStore::kept(
    const command::Restore& restore) const {
  // Its worker has gone, so a copy from a GPU is over by now, whole or not.
  const auto is_whole = [](const BufferHold& buffer) {
    return !buffer->is_filling() && !error_of([&] { buffer->contents(); });
  };
  for (const auto& [order, buffers] : kept_) {
    if (order.directory != restore.directory || order.checkpoint != restore.checkpoint) continue;
    if (std::ranges::all_of(buffers, is_whole)) return {buffers, order.pending.cursor};
  }
  return {};
}

std::uint64_t BackgroundStore::hold(PendingCheckpoint pending) {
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
    discard(hold(std::move(part)));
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
  // The draft stays in the map, so that its hold is only ever touched on this thread.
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
    const auto stays = std::make_shared<bool>();
    run([this, each, stays] { *stays = !store_.remove(each); },
        [this, each, stays, done](const std::optional<Error>& error) {
          if (*stays) leased_.push_back(each);
          done(error);
        });
  }
}

void BackgroundStore::run(std::function<void()> job, Done done) {
  ++unfinished_;
  threads_.submit([this, job = std::move(job), done = std::move(done)] {
    const std::optional<Error> error = error_of(job);
    poller_.post([this, done, error] {
      --unfinished_;
      done(error);
      serve_requests();
    });
  });
}

}  // namespace waypost
