#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "waypost/error.h"
#include "waypost/metrics.h"

namespace waypost::inline v1 {

// This process as a trial of a search that runs it as a command. Make one, early. Every method
// may throw Error.
class WAYPOST_EXPORT Trial {
 public:
  // Throws if no search started this process.
  Trial();
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  // Whether a search started this process.
  static bool is_in_search();

  // A value of the config. "outer/inner" reaches a nested one.
  double number(const std::string& name) const;
  std::int64_t integer(const std::string& name) const;
  bool flag(const std::string& name) const;
  std::string text(const std::string& name) const;

  const std::string& id() const;
  // The same in each attempt of this trial.
  std::uint32_t seed() const;
  // The checkpoint to go on from, if there is one. Only read from it.
  std::optional<std::filesystem::path> restore_dir() const;
  // Where the next checkpoint's files go. Empty at the start, and again after each
  // report_with_checkpoint.
  std::filesystem::path staging_dir() const;

  // Records an iteration. False if the trial is to stop or pause: return from main then.
  [[nodiscard]] bool report(const Metrics& metrics);
  // The same, where the files in the staging directory, which must be closed, become a checkpoint.
  [[nodiscard]] bool report_with_checkpoint(const Metrics& metrics);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace waypost::inline v1
