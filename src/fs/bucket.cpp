#include "fs/bucket.h"

#include <algorithm>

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
// A call that has failed for this long is reported as an outage.
constexpr double kOutageSeconds = 3;

}  // namespace

std::string Bucket::key_of(const std::string& path) const {
  if (path == cache_) return {};
  if (!path.starts_with(cache_ + "/")) refuse("{} is not in the cache of {}.", path, url_);
  return path.substr(cache_.size() + 1);
}

void Bucket::with_retries(std::string_view action, const std::string& path,
                          const std::function<void()>& call) {
  const double began = clock_.steady();
  double pause = kFirstPauseSeconds;
  retry(call, [&](const Error& error) {
    const double waited = clock_.steady() - began;
    const bool is_transient = error.system_code() == EAGAIN;
    const double limit = has_answered_ && !retries_cancelled_ ? kRetrySeconds : kBriefRetrySeconds;
    if (!is_transient || waited >= limit) {
      const std::string effort = is_transient ? text(" after trying for {:.0f} s", waited) : "";
      throw Error(ErrorKind::kStorage,
                  text("Cannot {} {}{}: {}", action, url_of(path), effort, error.what()),
                  error.system_code());
    }
    if (waited >= kOutageSeconds && !in_outage_.exchange(true) && notify_) {
      notify_(text("{} is failing, and Waypost keeps trying for up to {:g} s: {}", url_,
                   kRetrySeconds, error.what()));
    }
    // The jitter keeps throttled callers from all coming back together.
    clock_.sleep(pause * (0.5 + Random(fresh_entropy()).unit() / 2));
    pause = std::min(2 * pause, kLongestPauseSeconds);
    return true;
  });
  has_answered_ = true;
  if (!in_outage_.exchange(false)) return;
  retries_cancelled_ = false;
  if (notify_) notify_(text("{} answers again.", url_));
}

std::optional<std::string> Bucket::get(const std::string& path) {
  std::optional<std::string> bytes;
  with_retries("read", path, [&] { bytes = store_->get(key_of(path)); });
  return bytes;
}

bool Bucket::download(const std::string& path, const std::string& target) {
  bool found = false;
  with_retries("download", path, [&] { found = store_->download(key_of(path), target); });
  return found;
}

bool Bucket::copy(const std::string& from, const std::string& to) {
  bool found = false;
  with_retries("copy to", to, [&] { found = store_->copy(key_of(from), key_of(to)); });
  return found;
}

void Bucket::put(const std::string& path, std::string_view bytes) {
  with_retries("write", path, [&] { store_->put(key_of(path), bytes); });
}

bool Bucket::put_if_absent(const std::string& path, std::string_view bytes) {
  bool is_new = false;
  with_retries("create", path, [&] { is_new = store_->put_if_absent(key_of(path), bytes); });
  // An earlier attempt may have succeeded with its reply lost.
  return is_new || get(path) == bytes;
}

void Bucket::upload(const std::string& path) {
  with_retries("upload", path, [&] { store_->upload(key_of(path), path); });
}

std::vector<Bucket::Entry> Bucket::list(const std::string& directory) {
  const std::string prefix = key_of(directory);
  std::vector<Entry> entries;
  with_retries("list", directory, [&] { entries = store_->list(prefix); });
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
  with_retries("delete", paths.front(), [&] { store_->remove(keys); });
}

}  // namespace waypost
