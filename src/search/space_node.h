#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/item.h"
#include "base/json.h"
#include "base/random.h"
#include "search/domain.h"

// A space as a tree. Private to this folder.
namespace waypost {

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
      const Value& key = item_at(pair, 0);
      children.emplace_back(key.is_string() ? key.string() : to_json(key), &item_at(pair, 1));
    }
  } else if (value.is_map() && tag.empty()) {
    children.reserve(value.map().size());
    for (auto& [key, member] : value.map()) children.emplace_back(key, &member);
  }
  return children;
}

struct SpaceNode {
  enum class Kind : std::uint8_t { kConstant, kContainer, kSample, kChoice, kGrid, kComputed };

  // Appends the paths of the values that vary to `varying`.
  SpaceNode(const Value& description, std::string node_path, std::vector<std::string>& varying);

  // The value at a point of its grid. Samples and choices are read from their axes in `places`,
  // or drawn if that is empty.
  Value resolve(std::size_t point, const Random& trial, std::span<const double> places = {}) const;

  Kind kind = Kind::kConstant;
  std::string path;
  Value value;  // In a container, the members that vary are null.
  std::optional<Domain> domain;
  std::size_t points = 1;
  std::size_t axis = 0;                // Of a sample or a choice, once a Cube has numbered them.
  std::vector<SpaceNode> children;     // Options, or the members that vary.
  std::vector<std::size_t> positions;  // Of those members in their container.
  std::vector<std::size_t> grid_ends;  // Running total of the options' points.

 private:
  void read_options(const Value::List& options);
  void read_container(const Value& description, std::vector<std::string>& varying);
};

}  // namespace waypost
