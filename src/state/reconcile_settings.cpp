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

// How an integer is compared with a float.
enum class Numbers : std::uint8_t {
  kByTypeAndValue,  // 1 differs from 1.0, as it does for a trainable that gets it in its config.
  kByValue,         // 1 equals 1.0, as in a distribution's bounds or a scheduler's options.
};

// Compares two values, ignoring the order of keys.
bool equivalent(const Value& a, const Value& b, Numbers numbers) {
  if (numbers == Numbers::kByValue && a.is_number() && b.is_number())
    return a.number() == b.number();
  if (a.is_list() && b.is_list()) {
    return std::ranges::equal(a.list(), b.list(), [numbers](const Value& x, const Value& y) {
      return equivalent(x, y, numbers);
    });
  }
  if (!a.is_map() || !b.is_map()) return a == b;
  const MemberIndex others(b);
  return a.map().size() == b.map().size() && std::ranges::all_of(a.map(), [&](const auto& member) {
           const Value* other = others.find(member.first);
           const Numbers inner = member.first == "$sample" ? Numbers::kByValue : numbers;
           return other && equivalent(member.second, *other, inner);
         });
}

void list_differences(const std::string& path, const Value* before, const Value* after,
                      Numbers numbers, std::vector<std::string>& lines) {
  if (lines.size() == kMaxDifferences) return;
  if (before != nullptr && after != nullptr) {
    if (equivalent(*before, *after, numbers)) return;
    if (is_plain_map(*before) && is_plain_map(*after)) {
      std::set<std::string> keys;
      for (const Value* side : {before, after}) {
        for (const auto& member : side->map()) keys.insert(member.first);
      }
      const MemberIndex earlier(*before);
      const MemberIndex later(*after);
      for (const std::string& key : keys) {
        list_differences(join_path(path, key), earlier.find(key), later.find(key), numbers, lines);
      }
      return;
    }
  }
  const auto show = [](const Value* value) { return value ? preview(*value) : "absent"; };
  lines.push_back(text("  {}: was {}, is now {}", path, show(before), show(after)));
}

void require_same_search(const Value& stored, const Value& extended_space, const Value& requested) {
  std::vector<std::string> lines;
  for (const std::string key : {"space", "metric", "mode", "seed", "scheduler", "searcher"}) {
    const Numbers numbers = key == "scheduler" ? Numbers::kByValue : Numbers::kByTypeAndValue;
    if (key == "space" && equivalent(extended_space, requested[key], numbers)) continue;
    list_differences(key, &stored[key], &requested[key], numbers, lines);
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
  if (requested["stand_in"].is_true()) {
    refuse(
        "This experiment's settings were lost with its journal. Run its script with "
        "RunConfig(resume=True), in place of Tuner.restore.");
  }
  if (!stored["id_prefix"].is_null()) requested.set("id_prefix", stored["id_prefix"]);
  const bool has_seed = !requested["seed"].is_null();
  // A seed that comes from NumPy's state repeats in a script that seeds NumPy. Such a script should
  // get the same configs again but new trial ids, so the ids have a seed of their own.
  requested.set("id_seed", state.opened() || has_seed ? stored["id_seed"] : Value(fresh.id_seed));
  const bool has_own_settings = state.opened() && !state.settings().is_stand_in;
  if (!has_seed) requested.set("seed", has_own_settings ? stored.at("seed") : Value(fresh.seed));
  if (has_own_settings) {
    const Value& extended_space = state.amendments().space;
    require_same_search(stored, extended_space, requested);
    // The earlier experiments may have gone on or been deleted since this search learnt from them.
    if (!stored["warm_start"].is_null()) requested.set("warm_start", stored["warm_start"]);
    if (!extended_space.is_null()) requested.set("space", stored.at("space"));
  }
  requested.set("id", fresh.experiment_id);
  return requested;
}

bool is_same_setting(const Value& a, const Value& b) { return equivalent(a, b, Numbers::kByValue); }

}  // namespace waypost
