#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define WAYPOST_EXPORT [[gnu::visibility("default")]]

namespace waypost {

enum class ErrorKind : std::uint8_t {
  kInvalid,      // The caller asked for something that cannot be done.
  kStorage,      // The filesystem refused or failed.
  kDamaged,      // Stored bytes are not the ones that were written.
  kUnsupported,  // The data was stored by a newer release.
  kBusy,         // Another process owns the directory.
  kRuntime,      // A process or another resource of the machine failed.
};

// The type of every error that Waypost throws. The message names the cause and, where there is one,
// the next step.
class WAYPOST_EXPORT Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, int system_code = 0)
      : std::runtime_error(message), kind_(kind), system_code_(system_code) {}

  ErrorKind kind() const { return kind_; }
  // The errno behind the error, or 0.
  int system_code() const { return system_code_; }

 private:
  ErrorKind kind_;
  int system_code_;
};

}  // namespace waypost
