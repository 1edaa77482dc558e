#pragma once

#include <functional>

#include "base/paths.h"
#include "fs/filesystem.h"

// Whole-file operations, on top of FileSystem.
namespace waypost {

// Of our own files that come and go beside a trial's: replace_file's drafts and TensorBoard events.
inline constexpr std::string_view kTransientSuffix = ".waypost";

bool exists(FileSystem& fs, const std::string& path);
bool is_directory(FileSystem& fs, const std::string& path);

// Creates `path` and its missing parents, durably.
void make_directories(FileSystem& fs, const std::string& path);
// Like FileSystem::create and open, where a taken or absent name is an error.
std::unique_ptr<File> create_new(FileSystem& fs, const std::string& path);
std::unique_ptr<File> open_existing(FileSystem& fs, const std::string& path);

// Empty if there is no such file. One larger than `max_bytes` is refused unread.
std::optional<std::string> read_file(ReadableFiles& fs, const std::string& path,
                                     std::uint64_t max_bytes);

enum class Durability : std::uint8_t { kSynced, kCached };
// Readers see the old contents or the new, never a mix.
void replace_file(FileSystem& fs, const std::string& path, std::span<const std::string_view> parts,
                  Durability durability);
void replace_file(FileSystem& fs, const std::string& path, std::string_view contents,
                  Durability durability);

// Removes symbolic links, never what they point to.
void remove_tree(FileSystem& fs, const std::string& path);

// Calls `visit` with each path under `root`, relative to it, parents first, and enters a directory
// if it returns true. Follows symbolic links; refuses loops, dangling links and special files.
using TreeVisitor = std::function<bool(const std::string& relative, const FileInfo& info)>;
void walk_tree(FileSystem& fs, const std::string& root, const TreeVisitor& visit);

}  // namespace waypost
