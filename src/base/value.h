#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace waypost {

// The deepest nesting allowed in users' configs, metrics and dicts.
inline constexpr int kMaxNesting = 100;

// A JSON-like tree with ordered keys and non-finite floats. A type that JSON lacks is a "tagged"
// value: a map whose only key starts with '$'. docs/formats.md lists the tags.
//
// Accessors throw kInvalid on a value of another type, so untrusted input needs no checks first. A
// Value owns its whole tree. Its const methods are thread-safe.
class Value {
 public:
  using List = std::vector<Value>;
  using Map = std::vector<std::pair<std::string, Value>>;

  Value() = default;
  Value(bool value) : data_(value) {}
  template <std::integral T>
  Value(T value) : data_(static_cast<std::int64_t>(value)) {}
  Value(double value) : data_(value) {}
  Value(const char* value) : data_(std::string(value)) {}
  Value(std::string_view value) : data_(std::string(value)) {}
  Value(std::string value) : data_(std::move(value)) {}
  Value(List value) : data_(std::move(value)) {}
  Value(Map value) : data_(std::move(value)) {}
  template <class T>
  Value(const std::optional<T>& value) : Value(value ? Value(*value) : Value()) {}

  // These are defined out of line, because inlining them in every file slows the build.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value tagged(std::string_view tag, Value payload);
  template <class Range>
  static Value list_of(const Range& items) {
    return List(items.begin(), items.end());
  }

  bool is_null() const { return holds<std::monostate>(); }
  bool is_bool() const { return holds<bool>(); }
  bool is_integer() const { return holds<std::int64_t>(); }
  bool is_float() const { return holds<double>(); }
  bool is_number() const { return is_integer() || is_float(); }
  bool is_string() const { return holds<std::string>(); }
  bool is_list() const { return holds<List>(); }
  bool is_map() const { return holds<Map>(); }

  bool boolean() const { return get<bool>("true or false"); }
  std::int64_t integer() const { return get<std::int64_t>("an integer"); }
  std::size_t count() const;  // Accepts only an integer that is not negative.
  double number() const;
  const std::string& string() const { return get<std::string>("text"); }
  const List& list() const { return get<List>("a list"); }
  const Map& map() const { return get<Map>("a dict"); }
  List& list() { return const_cast<List&>(std::as_const(*this).list()); }
  Map& map() { return const_cast<Map&>(std::as_const(*this).map()); }

  std::optional<std::size_t> optional_count() const;
  bool is_true() const { return is_bool() && boolean(); }
  // Returns a number, a bool as 0 or 1, or nothing for any other type.
  std::optional<double> as_number() const;
  std::vector<std::string> strings() const;

  // Returns the tag with its '$', or an empty string for an ordinary value.
  std::string_view tag() const;
  const Value& payload() const { return map().front().second; }

  const Value* find(std::string_view key) const;
  // Finds a member by a path: "a/b" is the key "a/b", or else the key "b" of the map under "a".
  const Value* find_nested(std::string_view path) const;
  const Value& at(std::string_view key) const;
  // Returns a null value if the key is absent.
  const Value& operator[](std::string_view key) const;
  void set(std::string_view key, Value value);
  Value take(std::string_view key);

  // Equality is exact: 1 differs from 1.0, and the order of keys matters. NaN equals NaN.
  bool operator==(const Value& other) const;

 private:
  template <class T>
  bool holds() const {
    return std::holds_alternative<T>(data_);
  }
  template <class T>
  const T& get(const char* wanted) const {
    if (const T* held = std::get_if<T>(&data_)) return *held;
    wrong_type(wanted);
  }
  [[noreturn]] void wrong_type(const char* wanted) const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Map> data_;
};

// Returns an item of a list. Throws kInvalid if `list` is not a list or is too short.
const Value& item_at(const Value& list, std::size_t index);
Value& item_at(Value& list, std::size_t index);

// Returns the "a/b" path of each leaf under a map.
std::vector<std::string> leaf_paths(const Value& map);

}  // namespace waypost
