#include "search/space.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/files.h"
#include "base/json.h"
#include "search/domain.h"

namespace waypost {
namespace {

std::string key_label(const Value& key) { return key.is_string() ? key.string() : to_json(key); }

// The values directly inside a list, tuple or dict, with their labels. `V` may be const.
template <class V>
std::vector<std::pair<std::string, V*>> children_of(V& value) {
  std::vector<std::pair<std::string, V*>> children;
  const std::string_view tag = value.tag();
  if (value.is_list() || tag == "$tuple") {
    for (V& item : (value.is_list() ? value : value.map().front().second).list()) {
      children.emplace_back(std::to_string(children.size()), &item);
    }
  } else if (tag == "$dict") {
    for (V& pair : value.map().front().second.list()) {
      children.emplace_back(key_label(pair.list().at(0)), &pair.list().at(1));
    }
  } else if (value.is_map() && tag.empty()) {
    for (auto& [key, member] : value.map()) children.emplace_back(key, &member);
  }
  return children;
}

}  // namespace

struct Space::Node {
  enum class Kind : std::uint8_t { kConstant, kContainer, kSample, kChoice, kGrid, kComputed };

  Node(const Value& description, std::string node_path, std::vector<std::string>& varying)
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

  void read_options(const Value::List& options) {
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
    points = kind == Kind::kGrid ? checked(total) : 1;
  }

  void read_container(const Value& description, std::vector<std::string>& varying) {
    value = description;
    auto members = children_of(description);
    std::vector<std::size_t> order(members.size());
    std::iota(order.begin(), order.end(), std::size_t{0});
    // The first key in sorted order varies fastest in a grid.
    if (!description.is_list() && description.tag() != "$tuple") {
      std::ranges::sort(order, {}, [&](std::size_t i) -> const auto& { return members[i].first; });
    }
    for (const std::size_t position : order) {
      Node child(*members[position].second, join_path(path, members[position].first), varying);
      if (child.kind == Kind::kConstant) continue;
      kind = Kind::kContainer;
      points = checked(points * child.points);
      children.push_back(std::move(child));
      positions.push_back(position);
    }
  }

  static std::size_t checked(std::size_t count) {
    if (count <= kMaxGridPoints) return count;
    refuse("The grid has more than {} points. Sample some parameters with choice instead.",
           kMaxGridPoints);
  }

  Value resolve(std::size_t point, const Random& trial) const {
    Random random = trial.fork(path);
    if (domain) return domain->draw(random);
    if (kind == Kind::kChoice) {
      // What is inside an option draws independently of which option was picked.
      return children[random.below(children.size())].resolve(0, random);
    }
    if (kind == Kind::kGrid) {
      const auto end = std::ranges::upper_bound(grid_ends, point);
      const Node& option = children[static_cast<std::size_t>(end - grid_ends.begin())];
      return option.resolve(point - (*end - option.points), trial);
    }
    Value result = value;
    if (kind == Kind::kComputed) {
      result.set("seed", random.seed32());
      return Value::tagged("$computed", std::move(result));
    }
    if (kind == Kind::kConstant) return result;
    const auto members = children_of(result);
    for (std::size_t i = 0; i < children.size(); ++i) {
      *members[positions[i]].second = children[i].resolve(point % children[i].points, trial);
      point /= children[i].points;
    }
    return result;
  }

  Kind kind = Kind::kConstant;
  std::string path;
  Value value;
  std::optional<Domain> domain;
  std::size_t points = 1;
  std::vector<Node> children;          // Options, or the members that vary.
  std::vector<std::size_t> positions;  // Of those members in their container.
  std::vector<std::size_t> grid_ends;  // Running total of the options' points.
};

Space::Space(const Value& description)
    : root_(std::make_unique<Node>(description, "", varying_paths_)) {}

Space::~Space() = default;

std::size_t Space::grid_points() const { return root_->points; }

std::vector<std::string> Space::grid_paths() const {
  std::vector<std::string> paths;
  for (std::vector<const Node*> unvisited{root_.get()}; !unvisited.empty();) {
    const Node& node = *unvisited.back();
    unvisited.pop_back();
    if (node.kind == Node::Kind::kGrid) paths.push_back(node.path);
    if (node.kind != Node::Kind::kContainer) continue;
    for (const Node& child : node.children) unvisited.push_back(&child);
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
