#include "experiment/report_scanner.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <string_view>

#include "base/hash.h"

namespace waypost {
namespace {

// Every record ends with its checksum, which the journal's reader has verified.
constexpr std::size_t kSealBytes = std::string_view(R"(,"xxh3":""})").size() + Digest::kHexDigits;

// Returns the first of the `wanted` characters in a range, or the range's end. It compares 16 bytes
// at a time, which covers most keys and numbers in one step.
template <char... wanted>
const char* find_any(const char* at, const char* end) {
  using Block [[gnu::vector_size(16)]] = char;
  static_assert(std::endian::native == std::endian::little);
  for (; end - at >= 16; at += 16) {
    Block block{};
    std::memcpy(&block, at, sizeof block);
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(((block == wanted) | ...));
    if (halves[0] != 0) return at + (std::countr_zero(halves[0]) / 8);
    if (halves[1] != 0) return at + 8 + (std::countr_zero(halves[1]) / 8);
  }
  while (at != end && ((*at != wanted) && ...)) ++at;
  return at;
}

// Short text is compared as two overlapping words, which is faster than a call of memcmp.
bool has_prefix(const char* at, std::string_view prefix) {
  const auto both_ends_match = [&](std::size_t word) {
    const std::size_t last = prefix.size() - word;
    return std::memcmp(at, prefix.data(), word) == 0 &&
           std::memcmp(at + last, prefix.data() + last, word) == 0;
  };
  if (prefix.size() >= 8 && prefix.size() <= 16) return both_ends_match(8);
  if (prefix.size() >= 4 && prefix.size() <= 8) return both_ends_match(4);
  return std::memcmp(at, prefix.data(), prefix.size()) == 0;
}

// Steps through JSON text. It finds where values end, but does not validate them.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view json) : next_(json.data()), end_(next_ + json.size()) {}

  // Returns the first character of the next token, or '\0' at the end of the text.
  char peek() {
    for (; next_ != end_; ++next_) {
      if (static_cast<unsigned char>(*next_) > ' ') return *next_;
    }
    return '\0';
  }

  const char* position() const { return next_; }
  std::size_t remaining() const { return static_cast<std::size_t>(end_ - next_); }

  bool take_text(std::string_view expected) {
    if (remaining() < expected.size() || !has_prefix(next_, expected)) return false;
    next_ += expected.size();
    return true;
  }

  bool take(char expected) {
    if (peek() != expected) return false;
    ++next_;
    return true;
  }

  // Takes a string and returns its text, unless there is none here or it has an escape.
  std::optional<std::string_view> take_simple_string() {
    if (!take('"')) return std::nullopt;
    const char* const at = find_any<'"', '\\'>(next_, end_);
    if (at == end_ || *at == '\\') return std::nullopt;
    const std::string_view contents(next_, at);
    next_ = at + 1;
    return contents;
  }

  // Takes a string whose spelling, with its quotes, is `quoted`.
  bool take_string(std::string_view quoted) {
    peek();
    return take_text(quoted);
  }

  template <class Number>
  bool take_number(Number& number) {
    peek();
    const auto [after, error] = std::from_chars(next_, end_, number);
    next_ = after;
    return error == std::errc();
  }

  // Calls `on_key` with each key inside the value, as it is spelled, while the cursor is at that
  // key's value.
  template <class OnKey>
  void skip_value(const OnKey& on_key) {
    const char first = peek();
    if (first == '"') {
      skip_string();
    } else if (first == '{' || first == '[') {
      skip_container(on_key);
    } else {
      next_ = find_any<',', '}'>(next_, end_);
    }
  }

 private:
  // Returns the text between the quotes.
  std::string_view skip_string() {
    const char* const start = ++next_;
    while ((next_ = find_any<'"', '\\'>(next_, end_)) != end_) {
      if (*next_++ == '"') return {start, next_ - 1};
      if (next_ != end_) ++next_;  // The character after a backslash cannot end the string.
    }
    return {};
  }

  template <class OnKey>
  void skip_container(const OnKey& on_key) {
    std::size_t depth = 0;
    while ((next_ = find_any<'"', '{', '}', '[', ']'>(next_, end_)) != end_) {
      if (*next_ == '"') {
        const std::string_view contents = skip_string();
        if (take(':')) on_key(contents);
        continue;
      }
      const char bracket = *next_++;
      if (bracket == '{' || bracket == '[') {
        ++depth;
      } else if (--depth == 0) {
        return;
      }
    }
  }

  const char* next_;
  const char* end_;
};

// Sets `hash` from the names in a report's metrics. Returns false if the state adds one of those
// metrics up, as it does time_this_iter_s, or if an escape hides what a name is.
bool scan_metrics(JsonCursor& json, std::uint64_t& hash) {
  constexpr std::uint64_t kFnvPrime = 0x100000001b3;
  bool is_plain = true;
  json.skip_value([&](std::string_view name) {
    for (const char c : name) {
      hash = (hash ^ static_cast<unsigned char>(c)) * kFnvPrime;
      if (c == '\\') is_plain = false;
    }
    const char first = json.peek();
    const bool is_number = first != '"' && first != '[' && first != '{' && first != 'n';
    hash = (hash ^ (is_number ? 1U : 2U)) * kFnvPrime;
    if (name.ends_with("_this_iter") || name.ends_with("_this_iter_s")) is_plain = false;
  });
  return is_plain;
}

}  // namespace

ReportScanner::Member ReportScanner::member_named(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"seq", "fact", "trial", "iteration", "seconds", "decision", "metrics", "checkpoint"});
  return static_cast<Member>(std::ranges::find(kNames, name) - kNames.begin());
}

// Inlining every call keeps the cursor in registers, and this runs for each result in a journal.
[[gnu::flatten]] std::optional<PlainReport> ReportScanner::scan(const JournalRecord& record) {
  constexpr unsigned kRequired = (2U << static_cast<unsigned>(Member::kMetrics)) - 1;
  PlainReport report;
  std::uint64_t seq = 0;
  unsigned found = 0;  // It has a bit for each member.
  JsonCursor json(record.json);
  for (std::size_t place = 0; json.remaining() != kSealBytes; ++place) {
    if (place == last_keys_.size() || !json.take_text(last_keys_[place].text)) {
      const char* const start = json.position();
      const auto name =
          json.take(place == 0 ? '{' : ',') ? json.take_simple_string() : std::nullopt;
      if (!name || !json.take(':')) return std::nullopt;
      if (place == last_keys_.size()) last_keys_.emplace_back();
      last_keys_[place] = {std::string(start, json.position()), member_named(*name)};
    }
    const Member member = last_keys_[place].member;
    bool is_plain = false;
    switch (member) {
      case Member::kIgnored:
        json.skip_value([](std::string_view /*key*/) {});
        continue;
      case Member::kSeq:
        is_plain = json.take_number(seq) && seq == record.expected_seq();
        break;
      case Member::kFact:
        is_plain = json.take_string(R"("reported")");
        break;
      case Member::kTrial:
        is_plain = json.take_number(report.trial);
        break;
      case Member::kIteration:
        is_plain = json.take_number(report.iteration);
        break;
      case Member::kSeconds:
        is_plain = json.take_number(report.seconds);
        break;
      case Member::kDecision:
        is_plain = json.take_string(R"("continue")");
        break;
      case Member::kMetrics:
        is_plain = scan_metrics(json, report.metric_names);
        break;
      case Member::kCheckpoint:
        break;
    }
    const unsigned bit = 1U << static_cast<unsigned>(member);
    if (!is_plain || (found & bit) != 0) return std::nullopt;
    found |= bit;
  }
  return found == kRequired ? std::optional(report) : std::nullopt;
}

}  // namespace waypost
