#pragma once

#include "manager/managed_store.h"

// The commands `pin`, `unpin` and `gc`, sent to a manager's directory. See docs/formats.md.
namespace waypost {

// Answers other processes' commands from a thread of its own, while this process owns the store.
// The store must outlive it. It is thread-safe.
class CommandServer {
 public:
  explicit CommandServer(ManagedStore& store) : store_(store) {}

  // It does nothing if it has started already.
  void start();
  // Waits for a command that is being applied.
  void stop();

 private:
  ManagedStore& store_;
  std::mutex mutex_;
  std::optional<PeriodicThread> thread_;
};

// Returns the command's answer, or throws the refusal. With no live owner, this process owns the
// store for a moment, under its stored settings. `on_wait` also gets the notices of that.
Value send_store_command(FileSystem& fs, const std::string& root, ManagedStore::Options options,
                         const Value& command, const ManagedStore::OnWait& on_wait);

}  // namespace waypost
