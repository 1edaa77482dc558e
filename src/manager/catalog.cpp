#include "manager/catalog.h"

#include "base/fail.h"
#include "base/json.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::string_view kFormat = "waypost-manager";
constexpr std::int64_t kVersion = 1;

void check_format(const Value& opened, const std::string& root) {
  if (!opens_catalog(opened)) {
    refuse("The journal in {} is not a CheckpointManager's. Choose another directory.", root);
  }
  if (opened["version"] != kVersion) {
    fail(ErrorKind::kUnsupported,
         "{} has format version {}, and this release reads version {}. Upgrade Waypost.", root,
         preview(opened["version"]), kVersion);
  }
}

[[noreturn]] void fail_inconsistent(const Value& fact, const std::string& root) {
  fail(ErrorKind::kDamaged, "The journal of {} contradicts itself at {}.", root, preview(fact));
}

}  // namespace

void CheckpointLabel::add_to(Value& fields) const {
  fields.set("metrics", metrics);
  if (step) fields.set("step", *step);
  if (time) fields.set("time", *time);
  if (is_mid_step) fields.set("mid_step", true);
  if (is_automatic) fields.set("automatic", true);
  if (!cursor.is_null()) fields.set("cursor", cursor);
}

CheckpointLabel CheckpointLabel::from(const Value& fields) {
  return {.metrics = fields["metrics"],
          .step = fields["step"].optional_count(),
          .time = fields["time"].as_number(),
          .is_mid_step = fields["mid_step"].is_true(),
          .is_automatic = fields["automatic"].is_true(),
          .cursor = fields["cursor"]};
}

bool opens_catalog(const Value& fact) { return fact["format"] == kFormat; }

std::vector<Value> Catalog::to_facts() const {
  std::vector<Value> facts{catalog_fact::opened(store_id, settings)};
  facts.front().set("next_checkpoint", next_id);
  facts.front().set("undeleted", Value::list_of(undeleted));
  if (!damaged.empty()) facts.front().set("damaged", Value::Map(damaged.begin(), damaged.end()));
  for (const auto& [id, entry] : entries) facts.push_back(catalog_fact::committed(entry));
  return facts;
}

void Catalog::apply(const Value& fact, const std::string& root) {
  const std::string& kind = fact.at("fact").string();
  const auto find_entry = [&] {
    const auto found = entries.find(fact.at("checkpoint").count());
    if (found == entries.end()) fail_inconsistent(fact, root);
    return found;
  };
  if (kind == "opened") {
    check_format(fact, root);
    store_id = fact.at("id").string();
    settings = fact["settings"];
    next_id = std::max(next_id, fact["next_checkpoint"].optional_count().value_or(0));
    if (const Value& names = fact["undeleted"]; !names.is_null()) {
      for (const std::string& name : names.strings()) {
        if (!checkpoint_id(name)) fail_inconsistent(fact, root);
        undeleted.insert(name);
      }
    }
    if (const Value& names = fact["damaged"]; !names.is_null()) {
      for (const auto& [name, was_pinned] : names.map()) {
        if (!checkpoint_id(name)) fail_inconsistent(fact, root);
        damaged[name] = was_pinned.is_true();
      }
    }
  } else if (kind == "committed") {
    const std::size_t id = fact.at("checkpoint").count();
    if (checkpoint_id(fact.at("name").string()) != id) fail_inconsistent(fact, root);
    entries[id] = {id, fact.at("name").string(), CheckpointLabel::from(fact),
                   Footprint::from_value(fact.at("bytes")), fact["pinned"].is_true()};
    undeleted.erase(fact.at("name").string());
    damaged.erase(fact.at("name").string());
    next_id = std::max(next_id, id + 1);
  } else if (kind == "dropped") {
    const CatalogEntry& entry = find_entry()->second;
    if (fact.at("reason") == "retention") {
      undeleted.insert(entry.name);
    } else {
      damaged[entry.name] = entry.pinned;
    }
    entries.erase(find_entry());
  } else if (kind == "removed") {
    undeleted.erase(fact.at("name").string());
    damaged.erase(fact.at("name").string());
  } else if (kind == "pinned") {
    find_entry()->second.pinned = fact.at("pinned").boolean();
  } else {
    fail(ErrorKind::kUnsupported,
         "The journal of {} has a fact of the kind '{}', which this release does not know. Upgrade "
         "Waypost.",
         root, kind);
  }
}

namespace catalog_fact {

Value opened(const std::string& store_id, const Value& settings) {
  return Value::Map{{"fact", "opened"},
                    {"format", kFormat},
                    {"version", kVersion},
                    {"id", store_id},
                    {"settings", settings}};
}

Value committed(const CatalogEntry& entry) {
  Value fact = Value::Map{{"fact", "committed"},
                          {"checkpoint", entry.id},
                          {"name", entry.name},
                          {"bytes", entry.footprint.to_value()},
                          {"pinned", entry.pinned}};
  entry.label.add_to(fact);
  return fact;
}

Value dropped(std::size_t id, DropReason reason) {
  return Value::Map{{"fact", "dropped"},
                    {"checkpoint", id},
                    {"reason", reason == DropReason::kDamaged ? "damaged" : "retention"}};
}

Value removed(const std::string& name) { return Value::Map{{"fact", "removed"}, {"name", name}}; }

Value pinned(std::size_t id, bool is_pinned) {
  return Value::Map{{"fact", "pinned"}, {"checkpoint", id}, {"pinned", is_pinned}};
}

}  // namespace catalog_fact
}  // namespace waypost
