#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "fuzz.h"

namespace waypost::fuzz {
namespace {

constexpr std::string_view kOddValues = R"([
    null, true, false, 0, 1, 2, -1, 4294967296, 9223372036854775807, -9223372036854775808, 0.5,
    1e308, {"$float": "nan"}, {"$float": "-inf"}, "", ".", "..", "../a", "/a", "a/b", "a\u0000",
    {"$text": "/w=="}, [], [[]], [0, 0], {}, {"$tensor": 9}, {"$dict": [[]]}, {"$ordered": []},
    {"$sharded": []}, {"$per_rank": [0]}, {"$int": "x"}, {"$array": 0}])";

template <class Items>
auto& any_of(Items& items, Random& random) {
  return items[random.below(items.size())];
}

template <class Items>
void drop_or_repeat_one(Items& items, Random& random) {
  if (items.empty()) return;
  const auto place = items.begin() + static_cast<std::ptrdiff_t>(random.below(items.size()));
  if (random.below(2) == 0) {
    items.erase(place);
  } else {
    items.insert(place, typename Items::value_type(any_of(items, random)));
  }
}

void collect(Value& value, std::vector<Value*>& all) {
  all.push_back(&value);
  if (value.is_list()) {
    for (Value& item : value.list()) collect(item, all);
  } else if (value.is_map()) {
    for (auto& member : value.map()) collect(member.second, all);
  }
}

// Null unless the line is JSON.
Value value_in(std::string_view line) {
  Value value;
  accepts([&] { value = parse_json(line); });
  return value;
}

void change_value(Value& root, Value donor, Random& random) {
  static const Value odd = parse_json(kOddValues);
  std::vector<Value*> own;
  std::vector<Value*> others;
  collect(root, own);
  collect(donor, others);
  Value& value = *any_of(own, random);
  const std::uint64_t way = random.below(4);
  if (way == 0) {
    value = any_of(odd.list(), random);
  } else if (value.is_map() && way == 1 && donor.is_map() && !donor.map().empty()) {
    const auto& [key, member] = any_of(donor.map(), random);
    value.set(key, member);
  } else if (value.is_map()) {
    drop_or_repeat_one(value.map(), random);
  } else if (value.is_list()) {
    drop_or_repeat_one(value.list(), random);
  } else if (value.is_bool()) {
    value = !value.boolean();
  } else if (value.is_integer() && way != 1) {
    value = static_cast<std::uint64_t>(value.integer()) + random.below(5) - 2;
  } else {
    value = *any_of(others, random);
  }
}

void change_bytes(std::string& line, Random& random) {
  if (random.below(2) == 0) {
    drop_or_repeat_one(line, random);
  } else {
    line.insert(random.below(line.size() + 1), 1, static_cast<char>(random.bits()));
  }
}

}  // namespace

std::string mutate(std::string_view input, Random& random) {
  const std::vector<std::string_view> views = split(input, '\n');
  std::vector<std::string> lines(views.begin(), views.end());
  std::string& line = any_of(lines, random);
  const std::uint64_t way = random.below(8);
  if (way < 2) {
    drop_or_repeat_one(lines, random);
  } else if (Value value = value_in(line); way == 2 || value.is_null()) {
    change_bytes(line, random);
  } else {
    change_value(value, value_in(any_of(views, random)), random);
    line = to_json(value);
  }
  return join(lines, "\n");
}

std::string sealed(std::string_view object) {
  constexpr std::string_view kKey = R"(,"xxh3":")";
  constexpr std::size_t kSealBytes = kKey.size() + Digest::kHexDigits + 2;
  if (!object.ends_with('}')) return std::string(object);
  const bool has_seal =
      object.size() > kSealBytes && object.substr(object.size() - kSealBytes).starts_with(kKey);
  object.remove_suffix(has_seal ? kSealBytes : 1);
  return text(R"({}{}{}"}})", object, kKey, hash_bytes(object).hex());
}

}  // namespace waypost::fuzz
