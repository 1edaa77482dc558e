#include "state/settings.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/member_index.h"
#include "base/paths.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxDifferences = 10;

// -1 and null both mean no limit.
std::optional<std::size_t> limit(const Value& value) {
  return value == Value(-1) ? std::nullopt : value.optional_count();
}

// The metric and the mode, each from the first place that has one.
std::optional<Objective> first_objective(std::initializer_list<const Value*> places) {
  const auto first = [&](std::string_view key) -> const Value* {
    for (const Value* place : places) {
      if (!(*place)[key].is_null()) return &(*place)[key];
    }
    return nullptr;
  };
  const Value* metric = first("metric");
  const Value* mode = first("mode");
  if (metric == nullptr || mode == nullptr) return std::nullopt;
  return Objective{metric->string(), parse_mode(mode->string())};
}

bool is_plain_map(const Value& value) { return value.is_map() && value.tag().empty(); }

// Equal, but for the order of keys and for 1 against 1.0 in a distribution's bounds.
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

}  // namespace

LogOptions LogOptions::of(const Value& settings) {
  const std::uint64_t max_bytes =
      settings["max_log_bytes"].optional_count().value_or(LogOptions().max_bytes);
  if (settings["log_files"].is_null()) return {.max_bytes = max_bytes};
  const std::vector<std::string> names = settings["log_files"].strings();
  return {{names.at(0), names.at(1)}, true, max_bytes};
}

Settings::Settings(Value value)
    : source(std::move(value)),
      trainable(source.at("trainable").string()),
      seed(static_cast<std::uint64_t>(source["seed"].is_null() ? 0 : source["seed"].integer())),
      num_samples(limit(source.at("num_samples"))),
      max_concurrent_trials(limit(source["max_concurrent_trials"])),
      max_failures(limit(source.at("max_failures"))),
      num_to_keep(source["checkpoints"]["num_to_keep"].optional_count()),
      experiment_num_to_keep(source["checkpoints"]["experiment_num_to_keep"].optional_count()),
      max_bytes(source["checkpoints"]["max_bytes"].optional_count()),
      fail_fast(source["fail_fast"].is_true()),
      checkpoint_frequency(source["checkpoints"]["frequency"].optional_count().value_or(0)),
      checkpoint_at_end(source["checkpoints"]["at_end"].is_true()),
      is_class(source["class"].is_true()),
      waits_for_writes(source["wait_for_writes"].is_true()),
      time_budget_s(source["time_budget_s"].as_number()),
      trial_timeout_s(source["trial_timeout_s"].as_number()) {
  exit_deadline_s = source["exit_deadline_s"].as_number().value_or(exit_deadline_s);
  const Value& scheduler = source.at("scheduler");
  clones =
      scheduler["kind"] == "pbt" || scheduler["kind"] == "pb2" || scheduler["kind"] == "replay";
  if (const Value& range = source["workers"]; !range.is_null()) {
    workers = {range.at("min").count(), range.at("max").count()};
  }
  fairness = scheduler["elastic"]["fairness"].as_number();
  if (scheduler["require_attrs"].is_true()) {
    required_metrics.push_back(scheduler.at("time_attr").string());
  }
  const Value& searcher = source["searcher"];
  objective = first_objective({&source, &scheduler, &searcher});
  search_objective = first_objective({&searcher, &source, &scheduler});
  for (const Value* required : {&source["metric"], &scheduler["metric"], &searcher["metric"]}) {
    if (!required->is_null()) required_metrics.push_back(required->string());
  }
  if (const Value& named = source["searcher_metrics"]; !named.is_null()) {
    for (const Value& metric : named.list()) required_metrics.push_back(metric.string());
  }
  const Value& checkpoints = source["checkpoints"];
  if (!checkpoints["score_attribute"].is_null()) {
    checkpoint_objective = {checkpoints["score_attribute"].string(),
                            parse_mode(checkpoints.at("score_order").string())};
  }
}

Value reconcile_settings(const Value& stored, const Value& wider_space, Value requested,
                         std::uint64_t fresh_seed) {
  if (requested["seed"].is_null()) {
    requested.set("seed", stored.is_null() ? Value(fresh_seed) : stored.at("seed"));
  }
  if (!stored.is_null()) {
    std::vector<std::string> lines;
    for (const std::string key : {"space", "metric", "mode", "seed", "scheduler", "searcher"}) {
      if (key == "space" && equivalent(wider_space, requested[key], false)) continue;
      list_differences(key, &stored[key], &requested[key], key == "scheduler", lines);
    }
    if (!lines.empty()) {
      refuse(
          "The stored experiment is a different search, so it cannot be continued:\n{}\n"
          "Undo the change, or give this search another name.",
          join(lines, "\n"));
    }
    if (!wider_space.is_null()) requested.set("space", stored.at("space"));
  }
  return requested;
}

}  // namespace waypost
