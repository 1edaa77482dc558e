#include "search/space.h"

#include "base/fail.h"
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

void check_config_size(const Value& config, std::string_view what) {
  if (to_json(config).size() <= kMaxConfigBytes) return;
  refuse(
      "{} holds more than {} of plain values. Pass large data through tune.with_parameters, or "
      "load it in the trainable.",
      what, readable_bytes(kMaxConfigBytes));
}

const Value* ParameterFinder::find_in(const Value& container, std::string_view path) {
  if (path.empty()) return &container;
  const auto [entry, is_new] = children_.try_emplace(&container);
  auto& children = entry->second;
  if (is_new) {
    for (auto& [label, child] : children_of(container))
      children.try_emplace(std::move(label), child);
  }
  if (const auto whole = children.find(std::string(path)); whole != children.end())
    return whole->second;
  // A key may itself hold a slash.
  for (std::size_t cut = path.find('/'); cut != std::string_view::npos;
       cut = path.find('/', cut + 1)) {
    const auto child = children.find(std::string(path.substr(0, cut)));
    if (child == children.end()) continue;
    if (const Value* found = find_in(*child->second, path.substr(cut + 1))) return found;
  }
  return nullptr;
}

const Value* find_parameter(const Value& config, std::string_view path) {
  return ParameterFinder(config).find(path);
}

}  // namespace waypost
