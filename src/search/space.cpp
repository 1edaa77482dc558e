#include "search/space.h"

#include "search/space_node.h"

namespace waypost {

Space::Space(const Value& description)
    : root_(std::make_unique<SpaceNode>(description, "", varying_paths_)) {}

Space::~Space() = default;

std::size_t Space::grid_points() const { return root_->points; }

std::vector<std::string> Space::grid_paths() const {
  std::vector<std::string> paths;
  for (std::vector<const SpaceNode*> unvisited{root_.get()}; !unvisited.empty();) {
    const SpaceNode& node = *unvisited.back();
    unvisited.pop_back();
    if (node.kind == SpaceNode::Kind::kGrid) paths.push_back(node.path);
    if (node.kind != SpaceNode::Kind::kContainer) continue;
    for (const SpaceNode& child : node.children) unvisited.push_back(&child);
  }
  return paths;
}

Value Space::config(std::size_t index, const Random& random) const {
  return config_at_grid_point(index, random.fork(index));
}

Value Space::config_at_grid_point(std::size_t point, const Random& random) const {
  return root_->resolve(point % root_->points, random);
}

const Value* find_parameter(const Value& config, std::string_view path) {
  if (path.empty()) return &config;
  for (const auto& [label, child] : children_of(config)) {
    if (path == label) return child;
    if (!path.starts_with(label + "/")) continue;
    if (const Value* found = find_parameter(*child, path.substr(label.size() + 1))) return found;
  }
  return nullptr;
}

}  // namespace waypost
