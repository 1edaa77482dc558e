#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace waypost {

// What a library must do for a bucket. An object appears whole or not at all. Safe to call from
// several threads. A failure throws kStorage, with the code EAGAIN if trying again may help.
class ObjectStore {
 public:
  struct Entry {
    std::string key;
    std::uint64_t size = 0;
    std::string version;  // It changes when the object does. Empty if the store has none.
  };

  virtual ~ObjectStore() = default;
  // Empty or false if there is no such object, here and in the next two.
  virtual std::optional<std::string> get(const std::string& key) = 0;
  virtual bool download(const std::string& key, const std::string& path) = 0;
  virtual bool copy(const std::string& from, const std::string& to) = 0;
  virtual void put(const std::string& key, std::string_view bytes) = 0;
  // False if the key is taken.
  virtual bool put_if_absent(const std::string& key, std::string_view bytes) = 0;
  virtual void upload(const std::string& key, const std::string& path) = 0;
  // Every object under that directory, at any depth.
  virtual std::vector<Entry> list(const std::string& directory) = 0;
  // Succeeds for those that are already gone.
  virtual void remove(const std::vector<std::string>& keys) = 0;
};

}  // namespace waypost
