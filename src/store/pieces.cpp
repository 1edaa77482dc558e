#include "store/pieces.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr std::string_view kSharded = "$sharded";

// Visits each pieced value, with the keys that lead to it. `V` is Value, const or not.
template <class V, class Visit>
void each_pieced(V& value, std::string& path, const Visit& visit) {
  const auto below = [&](V& member, std::string_view key) {
    if (!member.is_map() && !member.is_list()) return;
    const std::size_t length = path.size();
    if (!key.empty()) path.append(length > 0 ? "/" : "").append(key);
    each_pieced(member, path, visit);
    path.resize(length);
  };
  const std::string_view tag = value.tag();
  if (is_pieced(tag)) {
    visit(path, value);
  } else if (tag == "$dict") {
    for (V& pair : value.map().front().second.list()) {
      below(item_at(pair, 1), to_json(item_at(pair, 0)));
    }
  } else if (tag == "$ordered" || tag == "$namedtuple") {
    below(item_at(value.map().front().second, 0), {});
  } else if (value.is_map()) {
    for (auto& [key, member] : value.map()) below(member, tag.empty() ? key : std::string_view());
  } else if (value.is_list()) {
    for (std::size_t i = 0; i < value.list().size(); ++i) below(value.list()[i], std::to_string(i));
  }
}

void renumber_tensors(Value& value, std::size_t first) {
  if (value.tag() == "$tensor") {
    value = Value::tagged("$tensor", value.payload().count() + first);
  } else if (value.is_map()) {
    for (auto& member : value.map()) renumber_tensors(member.second, first);
  } else if (value.is_list()) {
    for (Value& item : value.list()) renumber_tensors(item, first);
  }
}

void resolve_names(Value& value, const std::map<std::string_view, std::size_t>& indexes) {
  if (value.tag() == kReplicatedTag) {
    const auto found = indexes.find(value.payload().string());
    if (found == indexes.end()) refuse("No rank saved '{}'.", value.payload().string());
    value = Value::tagged("$tensor", found->second);
  } else if (value.is_map()) {
    for (auto& member : value.map()) resolve_names(member.second, indexes);
  } else if (value.is_list()) {
    for (Value& item : value.list()) resolve_names(item, indexes);
  }
}

std::uint64_t volume(const Value& extents) {
  std::uint64_t product = 1;
  for (const Value& extent : extents.list()) product *= extent.count();
  return product;
}

}  // namespace

bool is_pieced(std::string_view tag) { return tag == kSharded || tag == "$per_rank"; }

bool has_pieces(const Value& structure) {
  if (structure.is_list()) return std::ranges::any_of(structure.list(), has_pieces);
  return structure.is_map() && (is_pieced(structure.tag()) ||
                                std::ranges::any_of(structure.map(), [](const auto& member) {
                                  return has_pieces(member.second);
                                }));
}

void join_pieces(Value& whole, const Value& part, std::size_t rank, std::size_t first_tensor) {
  std::string path;
  std::map<std::string, Value*> places;
  each_pieced(whole, path, [&](const std::string& at, Value& value) { places[at] = &value; });
  each_pieced(part, path, [&](const std::string& at, const Value& value) {
    const auto place = places.find(at);
    const Value& own = value.payload();
    if (place == places.end() || place->second->tag() != value.tag() ||
        item_at(place->second->payload(), 0) != item_at(own, 0)) {
      refuse(
          "Rank {} has a piece of '{}', which rank 0 lacks or has in another shape. Save the "
          "same keys on every rank.",
          rank, at);
    }
    Value::List& pieces = item_at(place->second->map().front().second, 1).list();
    for (const Value& piece : item_at(own, 1).list()) {
      renumber_tensors(pieces.emplace_back(piece), first_tensor);
    }
  });
}

void join_states(StateView& whole, const StateView& part, std::size_t rank) {
  join_pieces(whole.structure, part.structure, rank, whole.tensors.size());
  whole.tensors.insert(whole.tensors.end(), part.tensors.begin(), part.tensors.end());
  whole.data.insert(whole.data.end(), part.data.begin(), part.data.end());
}

void resolve_replicated(StoredState& state) {
  std::map<std::string_view, std::size_t> indexes;
  for (std::size_t i = 0; i < state.tensors.size(); ++i) indexes[state.tensors[i].spec.name] = i;
  resolve_names(state.structure, indexes);
}

void require_all_slices(const Value& structure) {
  if (!has_pieces(structure)) return;
  std::string path;
  each_pieced(structure, path, [](const std::string& at, const Value& value) {
    if (value.tag() != kSharded) return;
    const Value& payload = value.payload();
    std::uint64_t held = 0;
    std::set<std::string> corners;
    for (const Value& slice : item_at(payload, 1).list()) {
      if (corners.insert(to_json(item_at(slice, 0))).second) held += volume(item_at(slice, 1));
    }
    if (const std::uint64_t all = volume(item_at(payload, 0).at("shape")); held != all) {
      refuse(
          "'{}' is sharded, and the saved slices hold {} of its {} elements. Save it on every "
          "rank, with tune.track, tune.report or a CheckpointManager.",
          at, held, all);
    }
  });
}

}  // namespace waypost
