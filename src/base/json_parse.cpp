#include <limits>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

// A level of user data takes up to four levels of tags, and records wrap it in a few more.
constexpr std::size_t kMaxJsonDepth = 4 * kMaxNesting + 20;

Value non_finite(const std::string& name) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (name == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (name == "inf") return kInfinity;
  if (name == "-inf") return -kInfinity;
  refuse("Expected nan, inf or -inf under $float.");
}

// Receives nlohmann's SAX events.
class Builder {
 public:
  bool null() { return add(Value()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    const bool fits = std::in_range<std::int64_t>(value);
    return add(fits ? Value(value) : Value(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*digits*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(Value::List()); }
  bool start_object(std::size_t /*size*/) { return open(Value::Map()); }
  bool key(std::string& name) {
    open_.back().map().emplace_back(name, Value());
    return true;
  }
  bool end_array() { return add(close()); }
  bool end_object() {
    Value map = close();
    if (map.tag() == "$float") return add(non_finite(map.payload().string()));
    if (map.tag() == "$text") return add(from_base64(map.payload().string()));
    return add(std::move(map));
  }

  static bool parse_error(std::size_t offset, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    refuse("Invalid JSON at byte {}.", offset);
  }

  Value result() { return std::move(result_); }

 private:
  bool open(Value container) {
    if (open_.size() >= kMaxJsonDepth) refuse("JSON nests deeper than {} levels.", kMaxJsonDepth);
    open_.push_back(std::move(container));
    return true;
  }

  Value close() {
    Value container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool add(Value value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (open_.back().is_list()) {
      open_.back().list().push_back(std::move(value));
    } else {
      open_.back().map().back().second = std::move(value);
    }
    return true;
  }

  std::vector<Value> open_;
  Value result_;
};

}  // namespace

Value parse_json(std::string_view json) {
  Builder builder;
  nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
  return builder.result();
}

}  // namespace waypost
