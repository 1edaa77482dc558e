#pragma once

#include <map>
#include <set>

#include "store/footprint.h"

namespace waypost {

struct CatalogEntry {
  std::size_t id = 0;
  std::string name;  // Of its directory.
  Value metrics = Value::Map();
  Footprint footprint;
  bool pinned = false;
};

// A manager's checkpoints, as the facts of its journal describe them. See docs/formats.md.
struct Catalog {
  std::string store_id;  // Empty until the first owner's first fact.
  Value settings;
  std::map<std::size_t, CatalogEntry> entries;
  std::set<std::string> doomed;  // The names of dropped directories that may still be there.
  std::size_t next_id = 0;

  // `root` only names the store in errors.
  void apply(const Value& fact, const std::string& root);
};

namespace catalog_fact {

Value opened(const std::string& store_id, const Value& settings);
Value committed(const CatalogEntry& entry);
// The directory of a damaged one is left for inspection. Any other is to be removed.
Value dropped(std::size_t id, bool damaged);
Value removed(const std::string& name);
Value pinned(std::size_t id, bool is_pinned);

}  // namespace catalog_fact
}  // namespace waypost
