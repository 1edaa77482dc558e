#include "views/safe_text.h"

#include <cstdint>

#include "base/text.h"

namespace waypost {
namespace {

struct Character {
  std::uint32_t code = 0;
  std::size_t bytes = 1;
};

// A byte that is not UTF-8 is read as the control character 0.
Character first_character(std::string_view rest) {
  const auto lead = static_cast<unsigned char>(rest.front());
  if (lead < 0x80) return {lead};
  const std::size_t bytes = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (rest.size() < bytes || !is_utf8(rest.substr(0, bytes))) return {};
  std::uint32_t code = lead & (0x7FU >> bytes);
  for (const char next : rest.substr(1, bytes - 1)) {
    code = (code << 6U) | (static_cast<unsigned char>(next) & 0x3FU);
  }
  return {code, bytes};
}

// Returns the length of the sequence such as "\x1b[31m" with which the text begins, or 0.
std::size_t control_sequence_bytes(std::string_view rest) {
  if (!rest.starts_with("\x1b[")) return 0;
  std::size_t end = rest.find_first_not_of("0123456789;?", 2);
  while (end < rest.size() && rest[end] >= ' ' && rest[end] <= '/') ++end;
  return end < rest.size() && rest[end] >= '@' && rest[end] <= '~' ? end + 1 : 0;
}

bool is_harmful(std::uint32_t code) {
  const bool is_control =
      (code < 0x20 && code != '\t' && code != '\n') || (code >= 0x7F && code <= 0x9F);
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return is_control || reorders;
}

bool is_blank(std::uint32_t code) {
  return code <= ' ' || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200B) ||
         code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000 ||
         code == 0xFEFF;
}

bool is_formula(std::string_view cell) {
  if (cell.starts_with('\t')) return true;
  while (!cell.empty() && is_blank(first_character(cell).code)) {
    cell.remove_prefix(first_character(cell).bytes);
  }
  return cell.substr(0, 1).find_first_of("=+-@") == 0;
}

// Returns the length in bytes of the first line, when the text is wrapped.
std::size_t first_line_bytes(std::string_view rest, std::size_t width) {
  std::size_t end = 0;
  for (; width > 0 && end < rest.size(); --width) end += first_character(rest.substr(end)).bytes;
  if (end == rest.size()) return end;
  const std::size_t separator = rest.substr(0, end).find_last_of(" /_-,");
  return separator != std::string_view::npos && separator > 0 ? separator + 1 : end;
}

}  // namespace

std::string terminal_text(std::string_view raw) {
  std::string safe;
  safe.reserve(raw.size());
  while (!raw.empty()) {
    std::size_t bytes = control_sequence_bytes(raw);
    if (bytes == 0) {
      const Character next = first_character(raw);
      bytes = next.bytes;
      safe += is_harmful(next.code) ? "?" : raw.substr(0, bytes);
    }
    raw.remove_prefix(bytes);
  }
  return safe;
}

std::string spreadsheet_text(std::string_view raw) {
  std::string safe = terminal_text(raw);
  if (is_formula(safe)) safe.insert(0, 1, '\'');
  return safe;
}

std::string chart_text(std::string_view raw, std::size_t width) {
  const std::string plain = terminal_text(raw);
  std::string safe;
  for (std::string_view rest = plain; !rest.empty();) {
    const std::size_t bytes = first_line_bytes(rest, width);
    for (const char each : rest.substr(0, bytes)) {
      if (std::string_view("&<>%$").find(each) != std::string_view::npos) {
        safe += text("&#{};", static_cast<int>(each));
      } else {
        safe += each == '\n' || each == '\t' ? ' ' : each;
      }
    }
    rest.remove_prefix(bytes);
    if (!rest.empty()) safe += "<br>";
  }
  return safe;
}

}  // namespace waypost
