#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace waypost {

// {fmt} is compiled once, behind this function, so that the module needs no libfmt at run time.
std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string_view> split(std::string_view whole, char separator);
std::string_view trim(std::string_view padded);
std::optional<std::int64_t> parse_integer(std::string_view digits);
bool is_utf8(std::string_view bytes);

// Formats a size, as "512 B" or "1.5 GiB".
std::string readable_bytes(double count);

// Returns " Did you mean 'x'?" if a candidate is a few edits away from `word`, and otherwise an
// empty string.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace waypost
