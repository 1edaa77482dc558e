#pragma once

#include <map>

#include "base/value.h"

// Results in the forms that other tools read.
namespace waypost {

// The nearest thing in plain JSON: a tuple is a list, and an object of the space its repr.
Value without_tags(const Value& value);

// The leaves of an untagged map, by their "a/b" paths.
Value::Map flattened(const Value& map);

std::string json_line(const Value& value);

// The columns of a CSV file, in the order in which they first came up.
class CsvColumns {
 public:
  // True if the row has a new one.
  bool add(const Value::Map& row);
  void append_header(std::string& out) const;
  // Leaves out the values that have no column.
  void append_row(std::string& out, const Value::Map& row) const;
  bool covers(const Value::Map& row) const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::size_t, std::less<>> places_;
};

}  // namespace waypost
