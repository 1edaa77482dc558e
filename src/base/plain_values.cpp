#include "base/plain_values.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"

namespace waypost {
namespace {

void flatten_into(Value::Map& leaves, const Value& map, const std::string& prefix) {
  for (const auto& [key, member] : map.map()) {
    if (member.is_map()) {
      flatten_into(leaves, member, prefix + key + '/');
    } else {
      leaves.emplace_back(prefix + key, member);
    }
  }
}

}  // namespace

Value without_tags(const Value& value) {
  if (value.is_list()) {
    Value::List items;
    items.reserve(value.list().size());
    for (const Value& item : value.list()) items.push_back(without_tags(item));
    return items;
  }
  if (value.is_string() && !is_utf8(value.string())) {
    std::string ascii = value.string();
    std::ranges::replace_if(ascii, [](unsigned char c) { return c >= 0x80; }, '?');
    return ascii;
  }
  if (!value.is_map()) return value;
  const std::string_view tag = value.tag();
  Value::Map members;
  if (tag.empty()) {
    members.reserve(value.map().size());
    for (const auto& [key, member] : value.map()) members.emplace_back(key, without_tags(member));
    return members;
  }
  if (tag == "$dict") {
    for (const Value& pair : value.payload().list()) {
      const Value key = without_tags(item_at(pair, 0));
      members.emplace_back(key.is_string() ? key.string() : to_json(key),
                           without_tags(item_at(pair, 1)));
    }
    return members;
  }
  if (tag == "$array") return text("array of shape {}", to_json(value.payload()["shape"]));
  return value.payload().is_map() ? value.payload()["repr"] : without_tags(value.payload());
}

Value::Map flattened(const Value& map) {
  Value::Map leaves;
  leaves.reserve(map.map().size());
  flatten_into(leaves, map, "");
  return leaves;
}

}  // namespace waypost
