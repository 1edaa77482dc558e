#pragma once

#include <cstddef>
#include <string_view>

namespace waypost {

inline constexpr std::string_view kTemplateFlag = "--as-template";
inline constexpr std::size_t kTinySteps = 6;

// Makes this process a template. Its trials count their steps in a tensor, and report the count.
[[noreturn]] void serve_tiny_trials();

}  // namespace waypost
