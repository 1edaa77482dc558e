#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/item.h"
#include "base/json.h"
#include "base/random.h"
#include "search/domain.h"

namespace waypost {

// Returns the values directly inside a list, tuple or dict, with their labels. `V` is Value or
// const Value.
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
      const Value& key = item_at(pair, 0);
      children.emplace_back(key.is_string() ? key.string() : to_json(key), &item_at(pair, 1));
    }
  } else if (value.is_map() && tag.empty()) {
    children.reserve(value.map().size());
    for (auto& [key, member] : value.map()) children.emplace_back(key, &member);
  }
  return children;
}

// A node in the parsed tree of a search space. A Space or a Cube owns the root. Only src/search
// uses this type.
struct SpaceNode {
  enum class Kind : std::uint8_t { kConstant, kContainer, kSample, kChoice, kGrid, kComputed };

  // Appends the paths of the values that vary to `varying`.
  SpaceNode(const Value& description, std::string node_path, std::vector<std::string>& varying);

  // Returns the node's value at a point of its grid. Samples and choices take their values from
  // `coordinates`, or are drawn from `trial` if there are no coordinates.
  Value resolve(std::size_t point, const Random& trial,
                std::span<const double> coordinates = {}) const;

  Kind kind = Kind::kConstant;
  std::string path;
  Value value;  // In a container, the members that vary are null.
  std::optional<Domain> domain;
  std::size_t points = 1;              // The number of grid points in this subtree.
  std::size_t axis = 0;                // The axis that a Cube assigned to a sample or a choice.
  std::vector<SpaceNode> children;     // The options, or a container's members that vary.
  std::vector<std::size_t> positions;  // The position of each child in the container.
  std::vector<std::size_t> grid_ends;  // The running total of the options' grid points.
  // A Cube lists the constant options of a long choice here, by their JSON.
  std::unordered_map<std::string, std::size_t> constant_options;

 private:
  void read_options(const Value::List& options);
  void read_container(const Value& description, std::vector<std::string>& varying);
};

}  // namespace waypost
