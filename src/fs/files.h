#pragma once

#include <functional>

#include "base/paths.h"
#include "fs/filesystem.h"

// Operations on whole files and trees, built on FileSystem.
namespace waypost {

// The suffix of Waypost's short-lived files, which may appear among a trial's: the temporary files
// of replace_file, and TensorBoard events.
inline constexpr std::string_view kTransientSuffix = ".waypost";

bool exists(FileSystem& fs, const std::string& path);
bool is_directory(FileSystem& fs, const std::string& path);

// Creates `path` and its missing parents, durably.
void make_directories(FileSystem& fs, const std::string& path);
// create_new throws if the name is taken, and open_existing if the file is absent.
std::unique_ptr<File> create_new(FileSystem& fs, const std::string& path);
std::unique_ptr<File> open_existing(FileSystem& fs, const std::string& path);

// Returns nothing if there is no such file. Throws kDamaged, without reading, if the file is larger
// than `max_bytes`.
std::optional<std::string> read_file(ReadableFiles& fs, const std::string& path,
                                     std::uint64_t max_bytes);

enum class Durability : std::uint8_t { kSynced, kCached };
// Writes a file atomically: readers see the old contents or the new, never a mix.
void replace_file(FileSystem& fs, const std::string& path, std::span<const std::string_view> parts,
                  Durability durability);
void replace_file(FileSystem& fs, const std::string& path, std::string_view contents,
                  Durability durability);

// Removes a file or a whole directory. It removes symbolic links, never what they point to.
void remove_tree(FileSystem& fs, const std::string& path);

// Calls `visit` with each path under `root`, relative to it and parents first, and enters a
// directory if `visit` returns true. It follows symbolic links, and throws on loops, dangling links
// and special files.
using TreeVisitor = std::function<bool(const std::string& relative, const FileInfo& info)>;
void walk_tree(FileSystem& fs, const std::string& root, const TreeVisitor& visit);

}  // namespace waypost
