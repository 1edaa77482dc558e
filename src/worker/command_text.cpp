#include "worker/command_text.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/json.h"
#include "base/plain_values.h"
#include "search/space.h"

namespace waypost {
namespace {

constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kSeparators = " \t,;:|()[]{}";
constexpr std::size_t kMaxPerLine = 1000;

// Converts the payload of an $int, such as "-0x1f".
std::string in_decimal(std::string_view hex) {
  std::string digits = "0";  // The least significant digit is first.
  for (const char each : hex.substr(hex.find('x') + 1)) {
    int carry = each <= '9' ? each - '0' : each - 'a' + 10;
    for (std::size_t i = 0; i < digits.size() || carry > 0; ++i) {
      if (i == digits.size()) digits += '0';
      carry += (digits[i] - '0') * 16;
      digits[i] = static_cast<char>('0' + carry % 10);
      carry /= 10;
    }
  }
  if (hex.starts_with('-')) digits += '-';
  return {digits.rbegin(), digits.rend()};
}

std::string as_argument(const Value& value) {
  if (value.tag() == "$int") return in_decimal(value.payload().string());
  const Value plain = without_tags(value);
  if (plain.is_string()) return plain.string();
  std::string json;
  append_lenient_json(json, plain);
  return json;
}

// Returns null unless the whole word is a number.
Value number_in(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  if (const std::optional<std::int64_t> whole = parse_integer(word)) return *whole;
  if (word.ends_with('.')) word.remove_suffix(1);  // The number may end a sentence.
  double value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && end == word.end() ? Value(value) : Value();
}

Value assignments_in(std::string_view line) {
  Value metrics = Value::Map();
  for (std::size_t sign = line.find('=');
       sign != std::string_view::npos && metrics.map().size() < kMaxPerLine;
       sign = line.find('=')) {
    std::string_view name = line.substr(0, sign);
    name = name.substr(0, name.find_last_not_of(kBlanks) + 1);
    name.remove_prefix(name.find_last_of(kSeparators) + 1);
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks, sign + 1), line.size()));
    const std::string_view word = line.substr(0, line.find_first_of(" \t,;|()[]{}="));
    const std::string_view after = line.substr(word.size(), 2);
    // A value such as "1,5" or "1,500" is skipped, since the comma has several possible meanings.
    const bool is_ambiguous =
        after.size() == 2 && after[0] == ',' && after[1] >= '0' && after[1] <= '9';
    const Value value = number_in(word);
    if (!name.empty() && !name.starts_with('$') && !value.is_null() && !is_ambiguous)
      metrics.set(name, value);
  }
  return metrics.map().empty() ? Value() : metrics;
}

// Reads each part after a `separator` that is a name, `colon` and a number.
Value pairs_in(std::string_view line, std::string_view separator, std::string_view colon) {
  Value metrics = Value::Map();
  for (std::size_t start = line.find(separator);
       start != std::string_view::npos && metrics.map().size() < kMaxPerLine;
       start = line.find(separator)) {
    line.remove_prefix(start + separator.size());
    const std::string_view part = line.substr(0, line.find(separator));
    const std::size_t end = part.find(colon);
    if (end == std::string_view::npos || end == 0 || part.starts_with('$')) continue;
    std::string_view word = trim(part.substr(end + colon.size()));
    // Transformers 5 rounds its numbers into text.
    if (word.size() > 2 && word.starts_with('\'') && word.ends_with('\''))
      word = word.substr(1, word.size() - 2);
    if (const Value value = number_in(word); !value.is_null())
      metrics.set(part.substr(0, end), value);
  }
  return metrics.map().empty() ? Value() : metrics;
}

}  // namespace

std::string visible_text(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  line.remove_prefix(line.rfind('\r') + 1);
  std::string shown;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (!line.substr(i).starts_with("\x1b[")) {
      shown += line[i];
      continue;
    }
    for (i += 2; i < line.size() && line[i] < '@';) ++i;
  }
  return shown;
}

std::string fill_placeholders(std::string_view argument, const Value& config) {
  std::string filled;
  for (;;) {
    const std::size_t close = argument.find('}');
    if (close == std::string_view::npos) return filled.append(argument);
    const std::size_t open = argument.rfind('{', close);
    const bool has_name = open != std::string_view::npos && close > open + 1;
    const Value* value =
        has_name ? find_parameter(config, argument.substr(open + 1, close - open - 1)) : nullptr;
    filled += argument.substr(0, value != nullptr ? open : close + 1);
    if (value != nullptr) filled += as_argument(*value);
    argument.remove_prefix(close + 1);
  }
}

Value metrics_in_line(std::string_view line) {
  const std::string shown = visible_text(line);
  const std::string_view bare = trim(shown);
  Value object;
  if (bare.starts_with('{') && !error_of([&] { object = parse_lenient_json(bare); })) {
    return object.is_map() && !object.map().empty() && object.tag().empty() ? object : Value();
  }
  return assignments_in(bare);
}

Value metrics_in_framework_line(std::string_view line) {
  const std::string shown = visible_text(line);
  const std::string_view bare = trim(shown);
  if (!bare.starts_with("{'")) return pairs_in(bare, " - ", ": ");
  // The names in a nested dict would be taken for the outer one's.
  if (!bare.ends_with('}') || bare.find('{', 1) != std::string_view::npos) return {};
  return pairs_in(std::string(", ").append(bare.substr(1, bare.size() - 2)), ", '", "': ");
}

}  // namespace waypost
