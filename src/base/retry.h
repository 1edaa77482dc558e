#pragma once

#include "waypost/error.h"

namespace waypost {

// Calls `operation` until it returns, and returns its result. After each Error it calls
// `wait(error)`, which either pauses and returns true to try again, or returns false to let the
// error propagate. `wait` may also throw an error of its own.
template <class Operation, class Wait>
auto retry(const Operation& operation, const Wait& wait) {
  for (;;) {
    try {
      return operation();
    } catch (const Error& error) {
      if (!wait(error)) throw;
    }
  }
}

}  // namespace waypost
