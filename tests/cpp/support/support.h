#pragma once

#include <gmock/gmock.h>

#include "base/clock.h"
#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"

namespace waypost {

inline std::size_t count_from_environment(const char* name, std::size_t otherwise) {
  const char* given = std::getenv(name);
  return given != nullptr ? std::stoul(given) : otherwise;
}

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// GoogleTest finds this by its name.
inline void PrintTo(const Value& value, std::ostream* out) { *out << to_json(value); }  // NOLINT

// Returns the message of the error that `operation` throws, and expects it to be of the given kind.
template <class Operation>
std::string message_of(ErrorKind kind, const Operation& operation) {
  const std::optional<Error> error = error_of(operation);
  if (!error) return "(no error)";
  EXPECT_EQ(error->kind(), kind) << error->what();
  return error->what();
}

inline std::string contents_of(FileSystem& fs, const std::string& path) {
  return read_file(fs, path, SIZE_MAX).value_or("(absent)");
}

inline void put_file(FileSystem& fs, const std::string& path, std::string_view contents) {
  make_directories(fs, parent_path(path));
  replace_file(fs, path, contents, Durability::kSynced);
}

// A clock that advances only when it sleeps or a test sets it. It is not thread-safe.
class FakeClock final : public Clock {
 public:
  double wall() const override { return now; }
  double steady() const override { return now; }
  void sleep(double seconds) override {
    now += seconds;
    if (on_sleep) on_sleep();
  }

  double now = 0;
  std::function<void()> on_sleep;
};

}  // namespace waypost
