#include "tensorflow/state_file.h"

#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr std::string_view kEscapeLetters = "nrt\\\"'abfv?";
constexpr std::string_view kEscapedBytes = "\n\r\t\\\"'\a\b\f\v?";
constexpr std::size_t kEscapesWritten = 6;  // The other escapes are read but never written.

void append_utf8(std::string& out, std::uint32_t code) {
  const std::uint32_t tails = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  out += static_cast<char>((tails > 0 ? 0xFF80U >> tails : 0) | (code >> (6 * tails)));
  for (std::uint32_t i = tails; i-- > 0;)
    out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

// Parses the text form of a CheckpointState, and throws on anything else.
class StateFileParser {
 public:
  explicit StateFileParser(std::string_view contents) : rest_(contents) {}

  TensorFlowState message() {
    TensorFlowState state;
    take("\xEF\xBB\xBF");
    for (skip_blanks(); !rest_.empty(); skip_blanks()) {
      const std::string_view name = word();
      require(take(":"));
      if (name == "model_checkpoint_path") {
        state.newest = quoted();
      } else if (name == "all_model_checkpoint_paths") {
        repeated([&] { state.prefixes.push_back(quoted()); });
      } else if (name == "all_model_checkpoint_timestamps") {
        repeated([&] { state.timestamps.push_back(number()); });
      } else {
        require(name == "last_preserved_timestamp");
        state.last_preserved = number();
      }
      if (!take(",")) take(";");
    }
    require(!state.newest.empty());
    return state;
  }

 private:
  static void require(bool condition) {
    if (!condition) refuse("This is not a CheckpointState.");
  }

  void skip(std::size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  void skip_blanks() {
    for (;;) {
      skip(rest_.find_first_not_of(" \t\r\n\f\v"));
      if (!rest_.starts_with('#')) return;
      skip(rest_.find('\n'));
    }
  }

  bool take(std::string_view token) {
    skip_blanks();
    if (!rest_.starts_with(token)) return false;
    skip(token.size());
    return true;
  }

  char next() {
    require(!rest_.empty());
    const char first = rest_.front();
    skip(1);
    return first;
  }

  std::string_view word() {
    skip_blanks();
    const std::string_view found = rest_.substr(0, rest_.find_first_of(" \t\r\n\f\v#:,;]"));
    skip(found.size());
    return found;
  }

  template <class Element>
  void repeated(const Element& element) {
    if (!take("[")) {
      element();
    } else if (!take("]")) {
      for (element(); take(",");) element();
      require(take("]"));
    }
  }

  double number() {
    std::string_view digits = word();
    if (digits.ends_with('f') || digits.ends_with('F')) digits.remove_suffix(1);
    double value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    require(error == std::errc() && end == digits.end() && std::isfinite(value));
    return value;
  }

  // Adjacent string literals are concatenated.
  std::string quoted() {
    std::string value;
    bool has_any = false;
    for (skip_blanks(); rest_.starts_with('"') || rest_.starts_with('\''); skip_blanks()) {
      has_any = true;
      const char quote = next();
      for (char each = next(); each != quote; each = next()) {
        require(each != '\n');
        if (each == '\\') {
          unescape(value);
        } else {
          value += each;
        }
      }
    }
    require(has_any);
    return value;
  }

  std::uint32_t digits(int base, std::size_t most) {
    const std::string_view field = rest_.substr(0, most);
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(field.begin(), field.end(), value, base);
    require(error == std::errc());
    skip(static_cast<std::size_t>(end - field.begin()));
    return value;
  }

  void unescape(std::string& out) {
    if (!rest_.empty() && rest_.front() >= '0' && rest_.front() <= '7') {
      out += static_cast<char>(digits(8, 3));
      return;
    }
    const char letter = next();
    if (letter == 'x' || letter == 'X') {
      out += static_cast<char>(digits(16, 2));
    } else if (letter == 'u' || letter == 'U') {
      std::uint32_t code = digits(16, letter == 'u' ? 4 : 8);
      if (code >> 10U == 0xD800 >> 10U && rest_.starts_with("\\u")) {
        skip(2);
        code = 0x10000 + ((code & 0x3FFU) << 10U) + (digits(16, 4) & 0x3FFU);
      }
      require(code <= 0x10FFFF);
      append_utf8(out, code);
    } else {
      require(kEscapeLetters.find(letter) != std::string_view::npos);
      out += kEscapedBytes[kEscapeLetters.find(letter)];
    }
  }

  std::string_view rest_;
};

std::string quote(std::string_view value) {
  const bool is_text = is_utf8(value);
  std::string out = "\"";
  for (const char each : value) {
    const auto byte = static_cast<unsigned char>(each);
    if (const std::size_t known = kEscapedBytes.find(each); known < kEscapesWritten) {
      out += {'\\', kEscapeLetters[known]};
    } else if (byte < 0x20 || byte == 0x7F || (byte > 0x7F && !is_text)) {
      out += text("\\{:03o}", byte);
    } else {
      out += each;
    }
  }
  return out + '"';
}

}  // namespace

std::optional<TensorFlowState> TensorFlowState::parse(std::string_view contents) {
  std::optional<TensorFlowState> state;
  error_of([&] { state = StateFileParser(contents).message(); });
  return state;
}

std::string TensorFlowState::encode() const {
  std::string out = text("model_checkpoint_path: {}\n", quote(newest));
  for (const std::string& each : prefixes)
    out += text("all_model_checkpoint_paths: {}\n", quote(each));
  for (const double each : timestamps) {
    out += text("all_model_checkpoint_timestamps: {}\n", to_json(each));
  }
  if (last_preserved != 0) out += text("last_preserved_timestamp: {}\n", to_json(last_preserved));
  return out;
}

}  // namespace waypost
