#pragma once

#include <string>
#include <string_view>

// Paths as text, with '/' between their parts. Nothing here touches a disk.
namespace waypost {

std::string join_path(std::string_view directory, std::string_view name);
std::string parent_path(std::string_view path);
std::string base_name(std::string_view path);
// Relative, with no empty, "." or ".." part: it cannot lead out of the directory it is joined to.
bool is_contained_path(std::string_view path);
// A contained path of one part.
inline bool is_plain_name(std::string_view name) {
  return is_contained_path(name) && name.find('/') == std::string_view::npos;
}

}  // namespace waypost
