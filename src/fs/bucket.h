#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "fs/bucket_uploads.h"
#include "fs/object_store.h"
#include "waypost/error.h"

namespace waypost {

// An object store with a local directory as its cache. An object is named by the path that it has
// in the cache, and every call retries transient failures and notices a hang. A write waits if its
// object was written a moment ago. It owns the object store, and the clock must outlive it. It is
// thread-safe.
class Bucket {
 public:
  using Entry = ObjectStore::Entry;
  using OnSent = ObjectStore::OnSent;

  Bucket(std::unique_ptr<ObjectStore> store, Clock& clock, std::string cache, std::string url);
  Bucket(const Bucket&) = delete;
  Bucket& operator=(const Bucket&) = delete;

  const std::string& cache() const { return cache_; }
  // Returns the object's URL, for messages.
  std::string url_of(const std::string& path) const { return url_ + "/" + key_of(path); }
  BucketUploads& uploads() { return uploads_; }
  // `notify` is called when an outage begins, changes its cause and ends, on any thread.
  void on_outage(std::function<void(const std::string&)> notify);
  // Gives even the first call the full time for retries.
  void presume_reachable() { has_answered_ = true; }
  // Sets how long a call may fail or go unanswered. It stands for SyncConfig's sync_timeout.
  void set_timeout(double seconds) { timeout_ = seconds; }
  // Makes failing and unanswered calls give up within seconds, until an outage ends.
  void cancel_retries() { retries_cancelled_ = true; }
  // From this steady time on, failing and unanswered calls give up. Working transfers go on.
  void set_deadline(double steady_time) { deadline_ = steady_time; }

  // Returns how long a write of the object would wait, because of the one before it.
  double seconds_until_writable(const std::string& path);

  // A `size` tells a long transfer from a store that has hung. Leave it out for a small file.
  std::optional<std::string> get(const std::string& path);
  bool download(const std::string& path, const std::string& target, std::uint64_t size = 0);
  bool copy(const std::string& from, const std::string& to, std::uint64_t size = 0);
  // Returns false if an attempt failed first. That one may still arrive, after any later write.
  bool put(const std::string& path, std::string_view bytes);
  // Returns false if the object exists. The bytes must differ from those of any other writer.
  bool put_if_absent(const std::string& path, std::string_view bytes);
  void upload(const std::string& path, std::uint64_t size = 0, const OnSent& on_sent = {});
  bool can_put_parts() const { return store_->can_put_parts(); }
  void put_parts(const std::string& path, const ObjectStore::Parts& bytes, const OnSent& on_sent);
  // Returns the entries sorted, with keys relative to the directory.
  std::vector<Entry> list(const std::string& directory);
  void remove(const std::vector<std::string>& paths);

 private:
  struct Request;

  std::string key_of(const std::string& path) const;
  void with_retries(Request request, const std::function<void()>& call);
  void write(Request request, const std::function<void()>& call);
  void pause_before_retry(Request& request, const Error& error);
  void check_on(Request& request, const ObjectStore::Progress& progress);
  double patience() const;
  bool join_outage(Request& request);
  bool is_new_cause(std::string_view cause, bool begins_outage);
  void note_outage(Request& request, std::string_view cause);
  [[noreturn]] void give_up(Request& request, double waited, std::string_view cause);
  void notify(const std::string& message);

  // The request that this thread is making.
  static thread_local Request* current_request;

  std::unique_ptr<ObjectStore> store_;
  Clock& clock_;
  std::string cache_;
  std::string url_;
  BucketUploads uploads_{clock_};
  std::mutex mutex_;  // Guards the next five.
  // By path, the steady time of the next allowed write. Times that have passed may be left out.
  std::map<std::string, double> writable_at_;
  double pruned_at_ = -HUGE_VAL;
  std::function<void(const std::string&)> notify_;
  std::string shown_cause_;
  double next_cause_at_ = -HUGE_VAL;
  std::atomic<bool> has_answered_ = false;
  std::atomic<bool> retries_cancelled_ = false;
  std::atomic<bool> in_outage_ = false;
  std::atomic<std::size_t> troubled_requests_ = 0;
  std::atomic<double> timeout_ = 0;  // It is 0 until it is set.
  // These are steady times.
  std::atomic<double> deadline_ = INFINITY;
  std::atomic<double> answered_at_ = -HUGE_VAL;
  std::atomic<double> link_moved_at_ = -HUGE_VAL;
  std::atomic<double> refuse_until_ = -HUGE_VAL;
};

}  // namespace waypost
