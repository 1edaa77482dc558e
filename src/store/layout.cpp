#include "store/layout.h"

#include "base/text.h"
#include "fs/files.h"

namespace waypost {

std::string checkpoint_name(std::size_t id, std::size_t collisions) {
  return text("checkpoint_{:06}{}", id, collisions > 0 ? text("_{}", collisions) : "");
}

std::optional<std::size_t> checkpoint_id(std::string_view name) {
  constexpr std::int64_t kLargest = 1'000'000'000'000;
  const std::vector<std::string_view> parts = split(name, '_');
  if (parts.size() < 2) return std::nullopt;
  const std::int64_t id = parse_integer(parts[1]).value_or(-1);
  const std::int64_t collisions = parts.size() > 2 ? parse_integer(parts[2]).value_or(-1) : 0;
  if (id < 0 || id > kLargest || collisions < 0) return std::nullopt;
  const auto found = static_cast<std::size_t>(id);
  if (checkpoint_name(found, static_cast<std::size_t>(collisions)) != name) return std::nullopt;
  return found;
}

std::optional<std::string> find_store_root(FileSystem& fs, const std::string& directory) {
  if (!checkpoint_id(base_name(directory))) return std::nullopt;
  // A manager's checkpoints are in its root, and an experiment's in trials/<id>.
  const std::string parent = parent_path(directory);
  for (const std::string& root : {parent, parent_path(parent_path(parent))}) {
    if (exists(fs, join_path(root, kLeasesName))) return root;
  }
  return std::nullopt;
}

}  // namespace waypost
