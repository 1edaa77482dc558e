#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// These functions make users' text harmless for the programs that show it.
namespace waypost {

// Removes a terminal's control sequences. A control character other than a tab or a newline, a mark
// that reorders text, and a byte that is not UTF-8 each become '?'.
std::string terminal_text(std::string_view raw);
// Like terminal_text, and also puts an apostrophe before what a spreadsheet would run as a formula.
std::string spreadsheet_text(std::string_view raw);
// Like terminal_text, and also escapes what Plotly would read as a tag, an entity, a placeholder or
// a formula. A line break follows each run of at most `width` characters, at a separator if it can.
std::string chart_text(std::string_view raw, std::size_t width = SIZE_MAX);

}  // namespace waypost
