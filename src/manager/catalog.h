#pragma once

#include <map>
#include <set>

#include "store/footprint.h"

namespace waypost {

// What a save says about its checkpoint. The manifest and the journal both hold it.
struct CheckpointLabel {
  Value metrics = Value::Map();
  std::optional<std::size_t> step;
  std::optional<double> time;  // In seconds since 1970. Release 0.1 stored none.
  bool is_mid_step = false;    // It was saved in the middle of the step after `step`.
  bool is_automatic = false;   // The manager chose to save it.
  Value cursor;                // Where a run continues from it.

  // Adds the fields to a map, or reads them from one.
  void add_to(Value& fields) const;
  static CheckpointLabel from(const Value& fields);
};

struct CatalogEntry {
  std::size_t id = 0;
  std::string name;  // The name of the checkpoint's directory.
  CheckpointLabel label;
  Footprint footprint;
  bool pinned = false;
};

// A manager's checkpoints, as the facts of its journal describe them. It is a plain value. See
// docs/formats.md.
struct Catalog {
  std::string store_id;  // It is empty until the first owner writes its first fact.
  Value settings;
  std::map<std::size_t, CatalogEntry> entries;
  std::set<std::string> undeleted;  // The names of dropped checkpoints that may still be on disk.
  // The names of those that were dropped as damaged and left on disk, and whether each was pinned.
  std::map<std::string, bool> damaged;
  std::size_t next_id = 0;

  // `root` only names the store in errors.
  void apply(const Value& fact, const std::string& root);
  // Returns the fewest facts that give this catalog.
  std::vector<Value> to_facts() const;
};

// Returns whether this is the first fact of a manager's journal.
bool opens_catalog(const Value& fact);

// These functions build the facts that Catalog::apply reads.
namespace catalog_fact {

enum class DropReason : std::uint8_t {
  kRetention,  // The directory is to be deleted.
  kDamaged,    // The directory is left for inspection.
};

Value opened(const std::string& store_id, const Value& settings);
Value committed(const CatalogEntry& entry);
Value dropped(std::size_t id, DropReason reason);
Value removed(const std::string& name);
Value pinned(std::size_t id, bool is_pinned);

}  // namespace catalog_fact
}  // namespace waypost
