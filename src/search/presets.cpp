#include "search/presets.h"

#include <algorithm>

#include "base/fail.h"
#include "base/paths.h"

namespace waypost {
namespace {

// Replaces the part of `space` at `key` with `value`, merging plain dicts. `key` may be an "a/b"
// path.
void fix_value(Value& space, std::string_view key, const Value& value, const std::string& parent) {
  const Value* found = find_parameter(space, key);
  if (found == nullptr) {
    const std::string path = join_path(parent, key);
    refuse("points_to_evaluate has '{}', which the space lacks.{}", path,
           space.is_map() ? did_you_mean(key, leaf_paths(space)) : "");
  }
  auto& target = const_cast<Value&>(*found);
  if (!target.is_map() || !target.tag().empty() || !value.is_map() || !value.tag().empty()) {
    target = value;
    return;
  }
  for (const auto& [inner, member] : value.map()) {
    fix_value(target, inner, member, join_path(parent, key));
  }
}

}  // namespace

Presets::Presets(const Value& space, const Value& points) {
  if (points.is_null()) return;
  for (const Value& point : points.list()) {
    Value fixed = space;
    fix_value(fixed, "", point, "");
    ends_.push_back(trials() + spaces_.emplace_back(fixed).grid_points());
  }
}

Value Presets::config(std::size_t trial, const Random& random) const {
  const auto end = std::ranges::upper_bound(ends_, trial);
  const Space& space = spaces_.at(static_cast<std::size_t>(end - ends_.begin()));
  return space.config_at_grid_point(trial - (*end - space.grid_points()), random.fork(trial));
}

}  // namespace waypost
