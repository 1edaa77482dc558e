#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "waypost/error.h"
#include "waypost/metrics.h"

namespace waypost::inline v1 {

// The connection of this process to the search that runs it as a command. Create one, early in
// main, and call it from one thread at a time. Every method may throw Error.
class WAYPOST_EXPORT Trial {
 public:
  // Throws if no search started this process.
  Trial();
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  // Returns whether a search started this process.
  static bool is_in_search();

  // Returns a value of the config. "outer/inner" reaches a nested value.
  double number(const std::string& name) const;
  std::int64_t integer(const std::string& name) const;
  bool flag(const std::string& name) const;
  std::string text(const std::string& name) const;

  const std::string& id() const;
  // Returns a seed that is the same in each attempt of this trial.
  std::uint32_t seed() const;
  // Returns the checkpoint to resume from, if there is one. Only read from it.
  std::optional<std::filesystem::path> restore_dir() const;
  // Returns the directory for the next checkpoint's files. It is empty at the start, and again
  // after each report_with_checkpoint.
  std::filesystem::path staging_dir() const;

  // Records an iteration. Returns false if the trial is to stop or pause, and main should then
  // return.
  [[nodiscard]] bool report(const Metrics& metrics);
  // Records an iteration as report does, and makes the files in the staging directory a checkpoint.
  // Close those files first.
  [[nodiscard]] bool report_with_checkpoint(const Metrics& metrics);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace waypost::inline v1
