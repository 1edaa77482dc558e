#pragma once

#include <string>
#include <string_view>

// These functions make users' text harmless for the programs that show it.
namespace waypost {

// Removes a terminal's control sequences. A control character other than a tab or a newline, a mark
// that reorders text, and a byte that is not UTF-8 each become '?'.
std::string terminal_text(std::string_view raw);
// Like terminal_text, and also puts an apostrophe before what a spreadsheet would run as a formula.
std::string spreadsheet_text(std::string_view raw);

}  // namespace waypost
