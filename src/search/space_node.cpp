#include "search/space_node.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/paths.h"
#include "search/space.h"

namespace waypost {
namespace {

std::size_t checked_grid_size(std::size_t count) {
  if (count <= Space::kMaxGridPoints) return count;
  refuse("The grid has more than {} points. Sample some parameters with choice instead.",
         Space::kMaxGridPoints);
}

}  // namespace

SpaceNode::SpaceNode(const Value& description, std::string node_path,
                     std::vector<std::string>& varying)
    : path(std::move(node_path)) {
  const std::string_view tag = description.tag();
  if (tag == "$sample") {
    kind = Kind::kSample;
    domain.emplace(description.payload());
  } else if (tag == "$computed") {
    kind = Kind::kComputed;
    value = description.payload();
  } else if (tag == "$choice" || tag == "$grid") {
    kind = tag == "$grid" ? Kind::kGrid : Kind::kChoice;
    read_options(description.payload().list());
  } else {
    read_container(description, varying);
    return;
  }
  varying.push_back(path);
}

void SpaceNode::read_options(const Value::List& options) {
  if (options.empty()) refuse("'{}' has no values to choose from. Give at least one.", path);
  std::vector<std::string> nested;
  std::size_t total = 0;
  for (const Value& option : options) {
    total += children.emplace_back(option, path, nested).points;
    grid_ends.push_back(total);
  }
  if (kind == Kind::kChoice && total > options.size()) {
    refuse("'{}' has a grid_search inside a choice. Make the outer one a grid_search too.", path);
  }
  points = kind == Kind::kGrid ? checked_grid_size(total) : 1;
}

void SpaceNode::read_container(const Value& description, std::vector<std::string>& varying) {
  value = description;
  const auto members = children_of(value);
  std::vector<std::size_t> order(members.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  // The first key in sorted order varies fastest in a grid.
  if (!description.is_list() && description.tag() != "$tuple") {
    std::ranges::sort(order, {}, [&](std::size_t i) -> const auto& { return members[i].first; });
  }
  for (const std::size_t position : order) {
    const auto& [label, member] = members[position];
    SpaceNode child(*member, join_path(path, label), varying);
    if (child.kind == Kind::kConstant) continue;
    kind = Kind::kContainer;
    points = checked_grid_size(points * child.points);
    children.push_back(std::move(child));
    positions.push_back(position);
    *member = Value();
  }
}

Value SpaceNode::resolve(std::size_t point, const Random& trial,
                         std::span<const double> coordinates) const {
  if (domain && !coordinates.empty()) return domain->at(coordinates[axis]);
  Random random = trial.fork(path);
  if (domain) return domain->draw(random);
  if (kind == Kind::kChoice) {
    const std::size_t option =
        coordinates.empty() ? random.below(children.size())
                            : static_cast<std::size_t>(
                                  Axis::categorical(children.size()).level_at(coordinates[axis]));
    // The parameters inside an option are drawn independently of the draw that picked it.
    return children[option].resolve(0, random, coordinates);
  }
  if (kind == Kind::kGrid) {
    const auto end = std::ranges::upper_bound(grid_ends, point);
    const SpaceNode& option = children[static_cast<std::size_t>(end - grid_ends.begin())];
    return option.resolve(point - (*end - option.points), trial, coordinates);
  }
  Value result = value;
  if (kind == Kind::kComputed) {
    result.set("seed", random.seed32());
    return Value::tagged("$computed", std::move(result));
  }
  if (kind == Kind::kConstant) return result;
  const auto members = children_of(result);
  for (std::size_t i = 0; i < children.size(); ++i) {
    *members[positions[i]].second =
        children[i].resolve(point % children[i].points, trial, coordinates);
    point /= children[i].points;
  }
  return result;
}

}  // namespace waypost
