#include <array>
#include <charconv>
#include <cmath>

#include "base/base64.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"

namespace waypost {
namespace {

constexpr std::string_view kSealOpen = R"(,"xxh3":")";
constexpr std::string_view kSealClose = R"("})";
constexpr std::size_t kSealSize = kSealOpen.size() + Digest::kHexDigits + kSealClose.size();

void append_quoted(std::string& out, std::string_view string) {
  out += '"';
  for (const char c : string) {
    if (c == '"' || c == '\\') {
      out += '\\';
      out += c;
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += text("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += '"';
}

template <class Number>
std::string_view append_digits(std::string& out, Number number) {
  std::array<char, 32> digits{};
  const std::size_t start = out.size();
  out.append(digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return std::string_view(out).substr(start);
}

void append_float(std::string& out, double number) {
  if (std::isnan(number)) {
    out += R"({"$float":"nan"})";
  } else if (std::isinf(number)) {
    out += number > 0 ? R"({"$float":"inf"})" : R"({"$float":"-inf"})";
  } else if (append_digits(out, number).find_first_of(".e") == std::string_view::npos) {
    out += ".0";
  }
}

void append_members(std::string& out, const Value::Map& map) {
  const char* separator = "";
  for (const auto& [key, member] : map) {
    out += std::exchange(separator, ",");
    append_quoted(out, key);
    out += ':';
    append_json(out, member);
  }
}

}  // namespace

void append_json(std::string& out, const Value& value) {
  if (value.is_null()) {
    out += "null";
  } else if (value.is_bool()) {
    out += value.boolean() ? "true" : "false";
  } else if (value.is_integer()) {
    append_digits(out, value.integer());
  } else if (value.is_float()) {
    append_float(out, value.number());
  } else if (value.is_string()) {
    if (is_utf8(value.string())) {
      append_quoted(out, value.string());
    } else {
      append_json(out, Value::tagged("$text", to_base64(value.string())));
    }
  } else if (value.is_list()) {
    out += '[';
    const char* separator = "";
    for (const Value& item : value.list()) {
      out += std::exchange(separator, ",");
      append_json(out, item);
    }
    out += ']';
  } else {
    out += '{';
    append_members(out, value.map());
    out += '}';
  }
}

void append_lenient_json(std::string& out, const Value& value) {
  const char* separator = "";
  if (value.is_float() && !std::isfinite(value.number())) {
    out += std::isnan(value.number()) ? "NaN" : (value.number() > 0 ? "Infinity" : "-Infinity");
  } else if (value.is_list()) {
    out += '[';
    for (const Value& item : value.list()) {
      append_lenient_json(out += std::exchange(separator, ", "), item);
    }
    out += ']';
  } else if (value.is_map()) {
    out += '{';
    for (const auto& [key, member] : value.map()) {
      append_quoted(out += std::exchange(separator, ", "), key);
      append_lenient_json(out += ": ", member);
    }
    out += '}';
  } else {
    append_json(out, value);
  }
}

std::string to_json(const Value& value) {
  std::string out;
  append_json(out, value);
  return out;
}

std::string preview(const Value& value) {
  constexpr std::size_t kLongest = 200;
  std::string json = to_json(value);
  if (json.size() <= kLongest) return json;
  json.resize(kLongest);
  while (!is_utf8(json)) json.pop_back();
  return json + "...";
}

void append_sealed(std::string& out, const Value& map) {
  const std::size_t start = out.size();
  out += '{';
  append_members(out, map.map());
  const Digest digest = hash_bytes(std::string_view(out).substr(start));
  out.append(kSealOpen).append(digest.hex()).append(kSealClose);
}

bool has_valid_seal(std::string_view json) {
  if (json.size() <= kSealSize || !json.ends_with(kSealClose)) return false;
  const std::string_view body = json.substr(0, json.size() - kSealSize);
  const std::string_view seal = json.substr(body.size());
  return seal.starts_with(kSealOpen) &&
         seal.substr(kSealOpen.size(), Digest::kHexDigits) == hash_bytes(body).hex();
}

}  // namespace waypost
