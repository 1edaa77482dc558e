#pragma once

#include <map>
#include <set>

#include "store/footprint.h"

namespace waypost {

struct CatalogEntry {
  std::size_t id = 0;
  std::string name;  // The name of the checkpoint's directory.
  Value metrics = Value::Map();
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
  std::size_t next_id = 0;

  // `root` only names the store in errors.
  void apply(const Value& fact, const std::string& root);
};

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
