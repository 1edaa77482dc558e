#include "state/reconcile_settings.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/member_index.h"
#include "base/paths.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxDifferences = 10;

bool is_plain_map(const Value& value) { return value.is_map() && value.tag().empty(); }

// The order of keys does not count. With `numeric`, as in a distribution's bounds, 1 equals 1.0.
bool equivalent(const Value& a, const Value& b, bool numeric) {
  if (numeric && a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.is_list() && b.is_list()) {
    return std::ranges::equal(a.list(), b.list(), [numeric](const Value& x, const Value& y) {
      return equivalent(x, y, numeric);
    });
  }
  if (!a.is_map() || !b.is_map()) return a == b;
  const MemberIndex others(b);
  return a.map().size() == b.map().size() && std::ranges::all_of(a.map(), [&](const auto& member) {
           const Value* other = others.find(member.first);
           return other && equivalent(member.second, *other, numeric || member.first == "$sample");
         });
}

void list_differences(const std::string& path, const Value* before, const Value* after,
                      bool numeric, std::vector<std::string>& lines) {
  if (lines.size() == kMaxDifferences) return;
  if (before != nullptr && after != nullptr) {
    if (equivalent(*before, *after, numeric)) return;
    if (is_plain_map(*before) && is_plain_map(*after)) {
      std::set<std::string> keys;
      for (const Value* side : {before, after}) {
        for (const auto& member : side->map()) keys.insert(member.first);
      }
      const MemberIndex earlier(*before);
      const MemberIndex later(*after);
      for (const std::string& key : keys) {
        list_differences(join_path(path, key), earlier.find(key), later.find(key), numeric, lines);
      }
      return;
    }
  }
  const auto show = [](const Value* value) { return value ? preview(*value) : "absent"; };
  lines.push_back(text("  {}: was {}, is now {}", path, show(before), show(after)));
}

void require_same_search(const Value& stored, const Value& wider_space, const Value& requested) {
  std::vector<std::string> lines;
  for (const std::string key : {"space", "metric", "mode", "seed", "scheduler", "searcher"}) {
    if (key == "space" && equivalent(wider_space, requested[key], false)) continue;
    list_differences(key, &stored[key], &requested[key], key == "scheduler", lines);
  }
  if (lines.empty()) return;
  refuse(
      "The stored experiment is a different search, so it cannot be continued:\n{}\n"
      "Undo the change, or give this search another name.",
      join(lines, "\n"));
}

}  // namespace

Value reconcile_settings(const ExperimentState& state, Value requested,
                         const FreshIdentifiers& fresh) {
  const Value& stored = state.settings().stored;
  const bool has_seed = !requested["seed"].is_null();
  // A script that seeds NumPy wants the same configs again, but not the same trial ids.
  requested.set("id_seed", state.opened() || has_seed ? stored["id_seed"] : Value(fresh.id_seed));
  if (!has_seed) requested.set("seed", state.opened() ? stored.at("seed") : Value(fresh.seed));
  if (state.opened()) {
    const Value& wider_space = state.amendments().space;
    require_same_search(stored, wider_space, requested);
    if (!wider_space.is_null()) requested.set("space", stored.at("space"));
  }
  requested.set("id", fresh.experiment_id);
  return requested;
}

}  // namespace waypost
