#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/plain_values.h"

// Writes results as the JSON lines and CSV that other tools read.
namespace waypost {

std::string json_line(const Value& value);

// The columns of a CSV file, in the order in which their names first appeared.
//
// It owns its data. Only one thread at a time may use it.
class CsvColumns {
 public:
  // Every row has a cell in every column, so without a limit a trial that reports a new name each
  // time would make the file grow quadratically.
  static constexpr std::size_t kMaxColumns = 10'000;

  void add(const Value::Map& row);
  bool is_full() const { return names_.size() >= kMaxColumns; }
  void append_header(std::string& out) const;
  // A value that has no column is left out.
  void append_row(std::string& out, const Value::Map& row) const;
  // Returns true if `add` would change nothing.
  bool covers(const Value::Map& row) const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::size_t, std::less<>> places_;
};

}  // namespace waypost
