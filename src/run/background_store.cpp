#include "run/background_store.h"

namespace waypost {
namespace {

constexpr std::size_t kStoreThreads = 16;

}  // namespace

BackgroundStore::BackgroundStore(Poller& poller, Store& store, std::uint64_t memory_cap)
    : poller_(poller), store_(store), buffers_(memory_cap), threads_(kStoreThreads) {}

void BackgroundStore::request_buffer(std::uint64_t bytes, std::uint64_t user,
                                     std::function<void(BufferHold)> on_granted) {
  if (!buffers_.can_ever_hold(bytes)) {
    on_granted(nullptr);
    return;
  }
  requests_.push_back({bytes, user, std::move(on_granted)});
  serve_requests();
}

void BackgroundStore::cancel_requests(std::uint64_t user) {
  std::erase_if(requests_, [user](const Request& request) { return request.user == user; });
  serve_requests();
}

void BackgroundStore::serve_requests() {
  while (!requests_.empty()) {
    BufferHold buffer = buffers_.try_acquire(requests_.front().bytes, requests_.front().user);
    if (!buffer) return;
    const Request request = std::move(requests_.front());
    requests_.pop_front();
    request.on_granted(std::move(buffer));
  }
}

std::uint64_t BackgroundStore::hold(Draft draft) {
  drafts_[++next_draft_] = std::move(draft);
  return next_draft_;
}

void BackgroundStore::discard(std::uint64_t draft) {
  const Draft files{.staged_directory = drafts_.at(draft).staged_directory};
  drafts_.erase(draft);
  serve_requests();
  if (files.staged_directory.empty()) return;
  run([this, files] { store_.discard(files); }, [](const auto& /*error*/) {});
}

void BackgroundStore::commit(std::uint64_t draft, std::string parent, std::size_t id, Value about,
                             std::function<void(const Commit&, const std::optional<Error>&)> done) {
  // The draft stays in the map, so that its hold is only ever touched on this thread.
  const auto result = std::make_shared<Commit>();
  run([this, result, held = &drafts_.at(draft), parent = std::move(parent), id,
       about = std::move(about)] { *result = store_.commit(*held, parent, id, about); },
      [this, result, draft, done = std::move(done)](const std::optional<Error>& error) {
        drafts_.erase(draft);
        serve_requests();
        done(*result, error);
      });
}

void BackgroundStore::remove(std::string directory, Done done) {
  run([this, directory = std::move(directory)] { store_.remove(directory); }, std::move(done));
}

void BackgroundStore::run(std::function<void()> job, Done done) {
  ++unfinished_;
  threads_.submit([this, job = std::move(job), done = std::move(done)] {
    const std::optional<Error> error = error_of(job);
    poller_.post([this, done, error] {
      --unfinished_;
      done(error);
    });
  });
}

}  // namespace waypost
