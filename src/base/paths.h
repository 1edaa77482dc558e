#pragma once

#include <string>
#include <string_view>

// These functions treat paths as text with '/' between the parts. None of them touches a disk.
namespace waypost {

std::string join_path(std::string_view directory, std::string_view name);
std::string parent_path(std::string_view path);
std::string base_name(std::string_view path);
// Returns whether the path is relative and has no empty, "." or ".." part. Such a path cannot lead
// out of the directory that it is joined to.
bool is_contained_path(std::string_view path);
// Returns whether `name` is a contained path of one part.
inline bool is_plain_name(std::string_view name) {
  return is_contained_path(name) && name.find('/') == std::string_view::npos;
}

}  // namespace waypost
