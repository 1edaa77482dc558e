#pragma once

#include <map>

#include "base/plain_values.h"

// Results in the forms that other tools read.
namespace waypost {

std::string json_line(const Value& value);

// The columns of a CSV file, in the order in which they first came up.
class CsvColumns {
 public:
  // Every row has a cell for each, so a new name in each report would fill the square.
  static constexpr std::size_t kMaxColumns = 10'000;

  void add(const Value::Map& row);
  bool is_full() const { return names_.size() >= kMaxColumns; }
  void append_header(std::string& out) const;
  // Leaves out the values that have no column.
  void append_row(std::string& out, const Value::Map& row) const;
  // Whether `add` would change nothing.
  bool covers(const Value::Map& row) const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::size_t, std::less<>> places_;
};

}  // namespace waypost
