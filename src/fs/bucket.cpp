#include "fs/bucket.h"

#include <algorithm>

#include "base/fail.h"
#include "base/random.h"
#include "fs/files.h"

namespace waypost {
namespace {

constexpr double kPatienceSeconds = 600;
// A store that has never answered is more likely misnamed than down.
constexpr double kShortPatienceSeconds = 5;
constexpr double kFirstPause = 0.05;
constexpr double kLongestPause = 4;
constexpr double kOutageSeconds = 3;

}  // namespace

std::string Bucket::key_of(const std::string& path) const {
  if (path == cache_) return {};
  if (!path.starts_with(cache_ + "/")) refuse("{} is not in the cache of {}.", path, url_);
  return path.substr(cache_.size() + 1);
}

void Bucket::persist(std::string_view action, const std::string& path,
                     const std::function<void()>& call) {
  const double began = clock_.steady();
  for (double pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    try {
      call();
      has_answered_ = true;
      if (!is_out_.exchange(false)) return;
      is_patient_ = true;
      if (notify_) notify_(text("{} answers again.", url_));
      return;
    } catch (const Error& error) {
      const double waited = clock_.steady() - began;
      const bool may_pass = error.system_code() == EAGAIN;
      if (!may_pass ||
          waited >= (has_answered_ && is_patient_ ? kPatienceSeconds : kShortPatienceSeconds)) {
        const std::string effort = may_pass ? text(" after trying for {:.0f} s", waited) : "";
        throw Error(ErrorKind::kStorage,
                    text("Cannot {} {}{}: {}", action, url_of(path), effort, error.what()),
                    error.system_code());
      }
      if (waited >= kOutageSeconds && !is_out_.exchange(true) && notify_) {
        notify_(text("{} is failing, and is tried again for up to {:g} s: {}", url_,
                     kPatienceSeconds, error.what()));
      }
    }
    // Uneven, so that throttled callers do not all come back together.
    clock_.sleep(pause * (0.5 + Random(fresh_entropy()).unit() / 2));
  }
}

std::optional<std::string> Bucket::get(const std::string& path) {
  std::optional<std::string> bytes;
  persist("read", path, [&] { bytes = store_->get(key_of(path)); });
  return bytes;
}

bool Bucket::download(const std::string& path, const std::string& target) {
  bool is_there = false;
  persist("download", path, [&] { is_there = store_->download(key_of(path), target); });
  return is_there;
}

bool Bucket::copy(const std::string& from, const std::string& to) {
  bool is_there = false;
  persist("copy to", to, [&] { is_there = store_->copy(key_of(from), key_of(to)); });
  return is_there;
}

void Bucket::put(const std::string& path, std::string_view bytes) {
  persist("write", path, [&] { store_->put(key_of(path), bytes); });
}

bool Bucket::put_if_absent(const std::string& path, std::string_view bytes) {
  bool is_new = false;
  persist("create", path, [&] { is_new = store_->put_if_absent(key_of(path), bytes); });
  // An earlier try may have succeeded, and only its reply been lost.
  return is_new || get(path) == bytes;
}

void Bucket::upload(const std::string& path) {
  persist("upload", path, [&] { store_->upload(key_of(path), path); });
}

std::vector<Bucket::Entry> Bucket::list(const std::string& directory) {
  const std::string prefix = key_of(directory);
  std::vector<Entry> entries;
  persist("list", directory, [&] { entries = store_->list(prefix); });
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
  persist("delete", paths.front(), [&] { store_->remove(keys); });
}

}  // namespace waypost
