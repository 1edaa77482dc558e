#include "base/value.h"

#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::tagged(std::string_view tag, Value payload) {
  Map wrapper;
  wrapper.emplace_back(tag, std::move(payload));
  return wrapper;
}

std::size_t Value::count() const {
  if (integer() < 0) wrong_type("an integer of at least 0");
  return static_cast<std::size_t>(integer());
}

double Value::number() const {
  return is_integer() ? static_cast<double>(integer()) : get<double>("a number");
}

std::optional<std::size_t> Value::optional_count() const {
  return is_null() ? std::nullopt : std::optional(count());
}

std::optional<double> Value::as_number() const {
  if (is_bool()) return boolean() ? 1.0 : 0.0;
  return is_number() ? std::optional(number()) : std::nullopt;
}

std::vector<std::string> Value::strings() const {
  std::vector<std::string> items;
  for (const Value& item : list()) items.push_back(item.string());
  return items;
}

std::string_view Value::tag() const {
  if (!is_map() || map().size() != 1 || !map().front().first.starts_with('$')) return {};
  return map().front().first;
}

const Value* Value::find(std::string_view key) const {
  for (const auto& [name, value] : map()) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Value* Value::find_nested(std::string_view path) const {
  if (!is_map()) return nullptr;
  if (const Value* direct = find(path)) return direct;
  for (const auto& [name, value] : map()) {
    if (path.size() <= name.size() || path[name.size()] != '/' || !path.starts_with(name)) continue;
    if (const Value* nested = value.find_nested(path.substr(name.size() + 1))) return nested;
  }
  return nullptr;
}

const Value& Value::at(std::string_view key) const {
  const Value* found = find(key);
  if (found == nullptr) refuse("The field '{}' is missing.", key);
  return *found;
}

const Value& Value::operator[](std::string_view key) const {
  static const Value absent;
  const Value* found = is_null() ? nullptr : find(key);
  return found != nullptr ? *found : absent;
}

void Value::set(std::string_view key, Value value) {
  if (is_null()) data_ = Map();
  if (auto* found = const_cast<Value*>(find(key))) {
    *found = std::move(value);
  } else {
    map().emplace_back(key, std::move(value));
  }
}

Value Value::take(std::string_view key) { return std::move(const_cast<Value&>(at(key))); }

bool Value::operator==(const Value& other) const {
  if (is_float() && other.is_float() && std::isnan(number())) return std::isnan(other.number());
  return data_ == other.data_;
}

void Value::wrong_type(const char* wanted) const {
  refuse("Expected {}, got {}.", wanted, preview(*this));
}

const Value& item_at(const Value& list, std::size_t index) {
  if (index >= list.list().size()) {
    refuse("Expected a list of at least {} items, got {}.", index + 1, preview(list));
  }
  return list.list()[index];
}

Value& item_at(Value& list, std::size_t index) {
  return const_cast<Value&>(item_at(std::as_const(list), index));
}

std::vector<std::string> leaf_paths(const Value& map) {
  std::vector<std::string> paths;
  for (const auto& [key, value] : map.map()) {
    if (value.is_map() && value.tag().empty()) {
      for (const std::string& rest : leaf_paths(value)) paths.push_back(text("{}/{}", key, rest));
    } else {
      paths.push_back(key);
    }
  }
  return paths;
}

}  // namespace waypost
