#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace waypost {

// The operations that a client library provides for a bucket. An object appears whole or not at
// all. A failure throws kStorage, with the code EAGAIN if a retry may help. A Bucket owns it.
// Implementations must be thread-safe.
class ObjectStore {
 public:
  struct Entry {
    std::string key;
    std::uint64_t size = 0;
    std::string version;  // It changes with the object, or is empty if the store has no versions.
  };

  virtual ~ObjectStore() = default;
  // A store that can hang calls `check` several times a second while a call waits, on the thread of
  // that call. If `check` throws, the call is abandoned and the exception passes through it.
  virtual void while_waiting(const std::function<void()>& /*check*/) {}
  // Returns nothing if there is no such object.
  virtual std::optional<std::string> get(const std::string& key) = 0;
  // Writes the object to a local file. Returns false if there is no such object.
  virtual bool download(const std::string& key, const std::string& path) = 0;
  // Copies an object inside the store. Returns false if `from` does not exist.
  virtual bool copy(const std::string& from, const std::string& to) = 0;
  virtual void put(const std::string& key, std::string_view bytes) = 0;
  // Returns false if the key is taken.
  virtual bool put_if_absent(const std::string& key, std::string_view bytes) = 0;
  virtual void upload(const std::string& key, const std::string& path) = 0;
  // Returns every object under the directory, at any depth.
  virtual std::vector<Entry> list(const std::string& directory) = 0;
  // A key that is already gone is not an error.
  virtual void remove(const std::vector<std::string>& keys) = 0;
};

}  // namespace waypost
