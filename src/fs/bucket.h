#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/clock.h"
#include "fs/object_store.h"

namespace waypost {

// An object store that stands behind a local directory, its cache. Objects are named by the paths
// that they have there, and each call waits out passing failures.
class Bucket {
 public:
  using Entry = ObjectStore::Entry;

  Bucket(std::unique_ptr<ObjectStore> store, Clock& clock, std::string cache, std::string url)
      : store_(std::move(store)), clock_(clock), cache_(std::move(cache)), url_(std::move(url)) {}

  const std::string& cache() const { return cache_; }
  // For messages.
  std::string url_of(const std::string& path) const { return url_ + "/" + key_of(path); }
  // `notify` hears of each outage once. Set it before any other thread calls.
  void on_outage(std::function<void(const std::string&)> notify) { notify_ = std::move(notify); }
  // Even its first failure is waited out.
  void presume_reachable() { has_answered_ = true; }
  // Calls that are failing end soon.
  void cancel_retries() { is_patient_ = false; }

  std::optional<std::string> get(const std::string& path);
  bool download(const std::string& path, const std::string& target);
  bool copy(const std::string& from, const std::string& to);
  void put(const std::string& path, std::string_view bytes);
  // No other writer may have the same bytes to put.
  bool put_if_absent(const std::string& path, std::string_view bytes);
  void upload(const std::string& path);
  // Sorted, with keys relative to the directory.
  std::vector<Entry> list(const std::string& directory);
  void remove(const std::vector<std::string>& paths);

 private:
  std::string key_of(const std::string& path) const;
  void persist(std::string_view action, const std::string& path, const std::function<void()>& call);

  std::unique_ptr<ObjectStore> store_;
  Clock& clock_;
  std::string cache_;
  std::string url_;
  std::function<void(const std::string&)> notify_;
  std::atomic<bool> has_answered_ = false;
  std::atomic<bool> is_patient_ = true;
  std::atomic<bool> is_out_ = false;
};

}  // namespace waypost
