#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/clock.h"
#include "fs/object_store.h"

namespace waypost {

// An object store with a local directory as its cache. An object is named by the path that it has
// in the cache, and every call retries transient failures. It owns the object store, and the clock
// must outlive it. It is thread-safe.
class Bucket {
 public:
  using Entry = ObjectStore::Entry;

  Bucket(std::unique_ptr<ObjectStore> store, Clock& clock, std::string cache, std::string url)
      : store_(std::move(store)), clock_(clock), cache_(std::move(cache)), url_(std::move(url)) {}

  const std::string& cache() const { return cache_; }
  // Returns the object's URL, for messages.
  std::string url_of(const std::string& path) const { return url_ + "/" + key_of(path); }
  // `notify` is called once when an outage begins and once when it ends. Set it before other
  // threads use the bucket.
  void on_outage(std::function<void(const std::string&)> notify) { notify_ = std::move(notify); }
  // Gives even the first call the full time for retries.
  void presume_reachable() { has_answered_ = true; }
  // Makes failing calls give up within seconds, until an outage ends.
  void cancel_retries() { retries_cancelled_ = true; }

  std::optional<std::string> get(const std::string& path);
  bool download(const std::string& path, const std::string& target);
  bool copy(const std::string& from, const std::string& to);
  void put(const std::string& path, std::string_view bytes);
  // Returns false if the object exists. The bytes must differ from those of any other writer.
  bool put_if_absent(const std::string& path, std::string_view bytes);
  void upload(const std::string& path);
  // Returns the entries sorted, with keys relative to the directory.
  std::vector<Entry> list(const std::string& directory);
  void remove(const std::vector<std::string>& paths);

 private:
  std::string key_of(const std::string& path) const;
  void with_retries(std::string_view action, const std::string& path,
                    const std::function<void()>& call);

  std::unique_ptr<ObjectStore> store_;
  Clock& clock_;
  std::string cache_;
  std::string url_;
  std::function<void(const std::string&)> notify_;
  std::atomic<bool> has_answered_ = false;
  std::atomic<bool> retries_cancelled_ = false;
  std::atomic<bool> in_outage_ = false;
};

}  // namespace waypost
