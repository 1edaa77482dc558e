#include "fs/bucket.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/random.h"
#include "base/retry.h"
#include "fs/files.h"

namespace waypost {
namespace {

constexpr double kRetrySeconds = 600;
// The limit after cancel_retries, and for a store that has never answered, which is more likely
// misnamed than down.
constexpr double kBriefRetrySeconds = 5;
constexpr double kFirstPauseSeconds = 0.05;
constexpr double kLongestPauseSeconds = 4;
// A call that has failed or gone unanswered for this long is reported as an outage.
constexpr double kOutageSeconds = 3;
constexpr double kSecondsBetweenCauses = 60;
// A transfer of more bytes may take long on a store that works.
constexpr std::uint64_t kQuickBytes = 1U << 20U;
constexpr std::size_t kQuickDeletions = 100;
constexpr double kProbeSeconds = 1;
constexpr double kSleepSliceSeconds = 0.25;
constexpr std::string_view kProbeName = ".waypost-probe";
constexpr std::string_view kNoAnswer =
    "It does not answer. Check the network and the store's endpoint.";

}  // namespace

struct Bucket::Request {
  std::string_view action;
  const std::string& path;
  bool may_be_long = false;
  OnSent on_sent;
  double waiting_since = 0;  // When the request began, or was last known to get further.
  double attempt_began = 0;
  std::uint64_t most_sent = 0;
  bool has_failed = false;
  double pause = kFirstPauseSeconds;
  bool is_troubled = false;
  bool is_given_up = false;
};

thread_local Bucket::Request* Bucket::current_request = nullptr;

Bucket::Bucket(std::unique_ptr<ObjectStore> store, Clock& clock, std::string cache, std::string url)
    : store_(std::move(store)), clock_(clock), cache_(std::move(cache)), url_(std::move(url)) {
  store_->while_waiting(
      [this](const ObjectStore::Progress& progress) { check_on(*current_request, progress); });
}

void Bucket::on_outage(std::function<void(const std::string&)> notify) {
  const std::scoped_lock lock(mutex_);
  notify_ = std::move(notify);
}

void Bucket::notify(const std::string& message) {
  std::unique_lock lock(mutex_);
  const std::function<void(const std::string&)> listener = notify_;
  lock.unlock();
  if (listener) listener(message);
}

std::string Bucket::key_of(const std::string& path) const {
  if (path == cache_) return {};
  if (!path.starts_with(cache_ + "/")) refuse("{} is not in the cache of {}.", path, url_);
  return path.substr(cache_.size() + 1);
}

// Returns how long the request may go without success.
double Bucket::patience() const {
  const double usual = timeout_ > 0 ? timeout_.load() : kRetrySeconds;
  if (clock_.steady() >= deadline_) return std::min(usual, kOutageSeconds);
  return retries_cancelled_ ? std::min(usual, kBriefRetrySeconds) : usual;
}

// Returns whether the outage begins with this request.
bool Bucket::join_outage(Request& request) {
  if (std::exchange(request.is_troubled, true)) return false;
  ++troubled_requests_;
  return !in_outage_.exchange(true);
}

// A later cause may be one that the user must act on, such as an ended login. But a cause may name
// its request, and so differ every time.
bool Bucket::is_new_cause(std::string_view cause, bool begins_outage) {
  const std::scoped_lock lock(mutex_);
  const double now = clock_.steady();
  if (!begins_outage && (cause == shown_cause_ || now < next_cause_at_)) return false;
  shown_cause_ = cause;
  next_cause_at_ = cause.empty() ? now : now + kSecondsBetweenCauses;
  return true;
}

// `cause` is empty if the store has given no answer.
void Bucket::note_outage(Request& request, std::string_view cause) {
  const bool begins = join_outage(request);
  if ((cause.empty() && !begins) || !is_new_cause(cause, begins)) return;
  notify(text(
      "{} is {}, and Waypost keeps trying for up to {:g} s: {}", url_,
      cause.empty() ? "not answering" : "failing", timeout_ > 0 ? timeout_.load() : kRetrySeconds,
      cause.empty() ? text("a request to {} {} is waiting.", request.action, url_of(request.path))
                    : std::string(cause)));
}

void Bucket::give_up(Request& request, double waited, std::string_view cause) {
  const double now = clock_.steady();
  request.is_given_up = true;
  // On the way out, the calls that follow must not each wait for a store that is down.
  const bool is_ending = retries_cancelled_ || now >= deadline_;
  if (is_ending && now - answered_at_ >= kOutageSeconds) refuse_until_ = now + kBriefRetrySeconds;
  const bool is_timeout = timeout_ > 0 && waited >= timeout_;
  throw Error(ErrorKind::kStorage,
              text("Cannot {} {} after trying for {:.0f} s{}: {}", request.action,
                   url_of(request.path), waited, is_timeout ? ", the sync_timeout" : "", cause),
              EAGAIN);
}

// Runs while the store has not answered an attempt.
void Bucket::check_on(Request& request, const ObjectStore::Progress& progress) {
  if (request.on_sent) request.on_sent(progress.sent);
  const double now = clock_.steady();
  if (progress.is_link_moving) link_moved_at_ = now;
  // Sending the same bytes again gets no further, so a request that keeps failing still ends.
  if (progress.sent > request.most_sent || (progress.is_link_moving && !request.has_failed)) {
    request.waiting_since = now;
  }
  request.most_sent = std::max(request.most_sent, progress.sent);
  // On a link that is full, even a small request is slow.
  const double quiet_since = std::max(request.attempt_began, link_moved_at_.load());
  if (request.may_be_long) {
    // A small request shows whether the store still answers, and gives up when this one should.
    if (now - std::max(quiet_since, answered_at_.load()) < kProbeSeconds) return;
    const std::string probe = key_of(join_path(request.path, kProbeName));
    const std::optional<Error> error = error_of(
        [&] { with_retries({request.action, request.path}, [&] { store_->get(probe); }); });
    if (error && error->system_code() == EAGAIN) {
      request.is_given_up = true;
      throw Error(*error);
    }
    answered_at_ = clock_.steady();  // A refusal is an answer too.
    if (!request.has_failed) request.waiting_since = answered_at_;
    return;
  }
  if (now - quiet_since >= kOutageSeconds) note_outage(request, "");
  if (now - std::max(request.waiting_since, link_moved_at_.load()) >= patience()) {
    give_up(request, now - request.waiting_since, kNoAnswer);
  }
}

void Bucket::pause_before_retry(Request& request, const Error& error) {
  if (error.system_code() != EAGAIN) {
    throw Error(ErrorKind::kStorage,
                text("Cannot {} {}: {}", request.action, url_of(request.path), error.what()),
                error.system_code());
  }
  request.has_failed = true;
  // The jitter keeps throttled callers from all coming back together.
  double left = request.pause * (0.5 + Random(fresh_entropy()).unit() / 2);
  request.pause = std::min(2 * request.pause, kLongestPauseSeconds);
  while (left > 0) {
    const double waited = clock_.steady() - request.waiting_since;
    if (waited >= patience() || (!has_answered_ && waited >= kBriefRetrySeconds)) {
      give_up(request, waited, error.what());
    }
    if (waited >= kOutageSeconds) note_outage(request, error.what());
    clock_.sleep(std::min(left, kSleepSliceSeconds));
    left -= kSleepSliceSeconds;
  }
}

void Bucket::with_retries(Request request, const std::function<void()>& call) {
  request.waiting_since = clock_.steady();
  if (request.waiting_since < refuse_until_) {
    throw Error(ErrorKind::kStorage,
                text("Cannot {} {}, since the bucket has stopped answering.", request.action,
                     url_of(request.path)),
                EAGAIN);
  }
  Request* const outer = std::exchange(current_request, &request);
  const auto leave = [&] {
    current_request = outer;
    if (request.is_troubled) --troubled_requests_;
  };
  try {
    retry(
        [&] {
          request.attempt_began = clock_.steady();
          call();
        },
        [&](const Error& error) {
          if (!request.is_given_up) pause_before_retry(request, error);
          return !request.is_given_up;
        });
  } catch (...) {
    leave();
    throw;
  }
  leave();
  has_answered_ = true;
  answered_at_ = clock_.steady();
  if (troubled_requests_ > 0 || !in_outage_.exchange(false)) return;
  retries_cancelled_ = false;
  notify(text("{} answers again.", url_));
}

double Bucket::seconds_until_writable(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = writable_at_.find(path);
  return found == writable_at_.end() ? 0 : std::max(0.0, found->second - clock_.steady());
}

void Bucket::write(Request request, const std::function<void()>& call) {
  const std::string& path = request.path;
  if (const double seconds = seconds_until_writable(path); seconds > 0) clock_.sleep(seconds);
  with_retries(std::move(request), call);
  const double interval = store_->seconds_between_writes();
  if (interval <= 0) return;
  const std::scoped_lock lock(mutex_);
  const double now = clock_.steady();
  writable_at_[path] = now + interval;
  if (now - pruned_at_ < interval) return;
  pruned_at_ = now;
  std::erase_if(writable_at_, [now](const auto& each) { return each.second <= now; });
}

std::optional<std::string> Bucket::get(const std::string& path) {
  std::optional<std::string> bytes;
  with_retries({"read", path}, [&] { bytes = store_->get(key_of(path)); });
  return bytes;
}

bool Bucket::download(const std::string& path, const std::string& target, std::uint64_t size) {
  bool found = false;
  with_retries({"download", path, size > kQuickBytes},
               [&] { found = store_->download(key_of(path), target); });
  return found;
}

bool Bucket::copy(const std::string& from, const std::string& to, std::uint64_t size) {
  bool found = false;
  write({"copy to", to, size > kQuickBytes},
        [&] { found = store_->copy(key_of(from), key_of(to)); });
  return found;
}

bool Bucket::put(const std::string& path, std::string_view bytes) {
  std::size_t attempts = 0;
  write({"write", path, bytes.size() > kQuickBytes}, [&] {
    ++attempts;
    store_->put(key_of(path), bytes);
  });
  return attempts == 1;
}

bool Bucket::put_if_absent(const std::string& path, std::string_view bytes) {
  bool is_new = false;
  write({"create", path}, [&] { is_new = store_->put_if_absent(key_of(path), bytes); });
  // An earlier attempt may have succeeded with its reply lost.
  return is_new || get(path) == bytes;
}

void Bucket::upload(const std::string& path, std::uint64_t size, const OnSent& on_sent) {
  write({"upload", path, size > kQuickBytes, on_sent}, [&] { store_->upload(key_of(path), path); });
}

void Bucket::put_parts(const std::string& path, const ObjectStore::Parts& bytes,
                       const OnSent& on_sent) {
  std::uint64_t size = 0;
  for (const std::string_view part : bytes.parts) size += part.size();
  write({"upload", path, size > kQuickBytes, on_sent},
        [&] { store_->put_parts(key_of(path), bytes); });
}

std::vector<Bucket::Entry> Bucket::list(const std::string& directory) {
  const std::string prefix = key_of(directory);
  std::vector<Entry> entries;
  with_retries({"list", directory, true}, [&] { entries = store_->list(prefix); });
  for (Entry& entry : entries) entry.key.erase(0, prefix.empty() ? 0 : prefix.size() + 1);
  std::erase_if(entries, [](const Entry& entry) { return !is_contained_path(entry.key); });
  std::ranges::sort(entries, {}, &Entry::key);
  return entries;
}

void Bucket::remove(const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  std::vector<std::string> keys;
  keys.reserve(paths.size());
  for (const std::string& path : paths) keys.push_back(key_of(path));
  with_retries({"delete", paths.front(), paths.size() > kQuickDeletions},
               [&] { store_->remove(keys); });
}

}  // namespace waypost
