#pragma once

#include <cerrno>
#include <system_error>

#include "base/text.h"
#include "waypost/error.h"

namespace waypost {

// Throws an Error of the given kind, with a formatted message.
template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw Error(kind, text(pattern, arguments...));
}

// Throws kInvalid, for bad input.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(ErrorKind::kInvalid, text(pattern, arguments...));
}

// Throws kRuntime, for a failed system call that is not about storage. `action` completes the
// sentence "Cannot ...".
[[noreturn]] inline void fail_system(std::string_view action, int code = errno) {
  throw Error(ErrorKind::kRuntime,
              text("Cannot {}: {}.", action, std::generic_category().message(code)), code);
}

// Runs `operation`, and returns the error that it threw, if any.
template <class Operation>
std::optional<Error> error_of(const Operation& operation) {
  try {
    operation();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(ErrorKind::kRuntime, error.what());
  }
}

}  // namespace waypost
