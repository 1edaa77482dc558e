#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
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

  // The bytes of one object. They stay valid while `owner` has a holder.
  struct Parts {
    std::span<const std::string_view> parts;
    std::shared_ptr<const void> owner;
  };
  // Takes the number of an object's bytes that have arrived so far, or an estimate.
  using OnSent = std::function<void(std::uint64_t bytes)>;
  // What is known of a call that has not returned.
  struct Progress {
    std::uint64_t sent = 0;  // As for OnSent.
    // A long transfer to or from the store is moving right now. It may be another call's.
    bool is_link_moving = false;
  };
  using Check = std::function<void(const Progress&)>;

  virtual ~ObjectStore() = default;
  // A store that can hang calls `check` several times a second while a call waits, on the thread of
  // that call. If `check` throws, the call is abandoned and the exception passes through it.
  virtual void while_waiting(const Check& /*check*/) {}
  // Returns how long an object must be left alone after a write, before the next one.
  virtual double seconds_between_writes() const { return 0; }
  // Returns nothing if there is no such object.
  virtual std::optional<std::string> get(const std::string& key) = 0;
  // Writes the object to a local file. Returns false if there is no such object.
  virtual bool download(const std::string& key, const std::string& path) = 0;
  // Copies an object inside the store. Returns false if `from` does not exist.
  virtual bool copy(const std::string& from, const std::string& to) = 0;
  virtual void put(const std::string& key, std::string_view bytes) = 0;
  // A store that can send memory without copying it overrides both of these.
  virtual bool can_put_parts() const { return false; }
  virtual void put_parts(const std::string& /*key*/, const Parts& /*bytes*/) {}
  // Returns false if the key is taken.
  virtual bool put_if_absent(const std::string& key, std::string_view bytes) = 0;
  virtual void upload(const std::string& key, const std::string& path) = 0;
  // Returns every object under the directory, at any depth.
  virtual std::vector<Entry> list(const std::string& directory) = 0;
  // A key that is already gone is not an error.
  virtual void remove(const std::vector<std::string>& keys) = 0;
};

}  // namespace waypost
