#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "fs/bucket.h"

namespace waypost {

// What a bucket holds, and what has been asked of it.
struct Service {
  std::mutex mutex;
  std::map<std::string, std::string> objects;
  std::map<std::string, double> written_at;
  std::size_t requests = 0;
  std::size_t bytes_written = 0;
  std::size_t early_rewrites = 0;
  bool is_down = false;
  std::function<void()> before_request;
  std::function<void()> after_listing;
  ObjectStore::Check check_on_request;
  std::string key_to_delay;  // The next write to it fails, and is kept in `delayed`.
  std::string delayed;
};

class ServiceStore final : public ObjectStore {
 public:
  ServiceStore(Service& service, Clock& clock) : service_(service), clock_(clock) {}

  void while_waiting(const Check& check) override { service_.check_on_request = check; }
  double seconds_between_writes() const override { return 1; }
  std::optional<std::string> get(const std::string& key) override {
    const auto lock = request();
    const auto found = service_.objects.find(key);
    return found == service_.objects.end() ? std::nullopt : std::optional(found->second);
  }
  void put(const std::string& key, std::string_view bytes) override {
    const auto lock = request();
    if (key == service_.key_to_delay) {
      service_.key_to_delay.clear();
      service_.delayed = bytes;
      throw Error(ErrorKind::kStorage, "The request has stalled.", EAGAIN);
    }
    const auto [last, is_first] = service_.written_at.emplace(key, 0);
    if (!is_first && clock_.steady() - last->second < 0.999) ++service_.early_rewrites;
    last->second = clock_.steady();
    service_.bytes_written += bytes.size();
    service_.objects[key] = bytes;
  }
  bool put_if_absent(const std::string& key, std::string_view bytes) override {
    if (service_.objects.contains(key)) return false;
    put(key, bytes);
    return true;
  }
  std::vector<Entry> list(const std::string& directory) override {
    auto lock = request();
    std::vector<Entry> entries;
    for (const auto& [key, bytes] : service_.objects) {
      if (key.starts_with(directory + "/")) entries.push_back({key, bytes.size()});
    }
    lock.unlock();
    if (const auto act = std::exchange(service_.after_listing, nullptr)) act();
    return entries;
  }
  void remove(const std::vector<std::string>& keys) override {
    const auto lock = request();
    for (const std::string& key : keys) service_.objects.erase(key);
  }
  bool download(const std::string& key, const std::string& /*path*/) override { reject(key); }
  bool copy(const std::string& from, const std::string& /*to*/) override { reject(from); }
  void upload(const std::string& key, const std::string& /*path*/) override { reject(key); }

 private:
  [[noreturn]] static void reject(const std::string& key) { refuse("Cannot reach {}.", key); }
  std::unique_lock<std::mutex> request() {
    if (service_.before_request) service_.before_request();
    std::unique_lock lock(service_.mutex);
    if (service_.is_down) reject("the service");
    ++service_.requests;
    return lock;
  }

  Service& service_;
  Clock& clock_;
};

}  // namespace waypost
