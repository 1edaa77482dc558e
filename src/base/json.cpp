#include "base/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/fail.h"
#include "base/hash.h"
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

// A level of user data takes up to four levels of tags, and records wrap it in a few more.
constexpr std::size_t kMaxJsonDepth = 4 * kMaxNesting + 20;

Value non_finite(const std::string& name) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (name == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (name == "inf") return kInfinity;
  if (name == "-inf") return -kInfinity;
  refuse("Expected nan, inf or -inf under $float.");
}

// Builds a Value from nlohmann's SAX events.
class ValueBuilder {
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

// Python and JavaScript print NaN and Infinity, which JSON lacks.
std::string with_tagged_floats(std::string_view json) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kSpellings = {
      {{"NaN", "nan"}, {"Infinity", "inf"}, {"-Infinity", "-inf"}}};
  std::string strict;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const auto* const found = std::ranges::find_if(kSpellings, [&](const auto& each) {
      return !in_string && json.substr(i).starts_with(each.first);
    });
    if (found != kSpellings.end()) {
      strict += text(R"({{"$float":"{}"}})", found->second);
      i += found->first.size() - 1;
      continue;
    }
    strict += json[i];
    if (json[i] == '"') in_string = !in_string;
    if (json[i] == '\\' && i + 1 < json.size()) strict += json[++i];
  }
  return strict;
}

}  // namespace

Value parse_lenient_json(std::string_view json) { return parse_json(with_tagged_floats(json)); }

Value parse_json(std::string_view json) {
  ValueBuilder builder;
  nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
  return builder.result();
}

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
