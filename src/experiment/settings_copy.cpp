#include "experiment/settings_copy.h"

#include "base/json.h"
#include "fs/files.h"

namespace waypost {
namespace {

std::string settings_copy_path(const ExperimentDirectory& directory) {
  return join_path(directory.path(), "waypost-settings.json");
}

}  // namespace

void write_settings_copy(const ExperimentDirectory& directory, const Value& settings) {
  std::string json;
  append_sealed(json, Value::Map{{"settings", settings}});
  const std::string path = settings_copy_path(directory);
  if (read_file(directory.fs(), path, UINT64_MAX) == json) return;
  replace_file(directory.fs(), path, json, Durability::kCached);
}

Value read_settings_copy(const ExperimentDirectory& directory) {
  const std::optional<std::string> json =
      read_file(directory.records(), settings_copy_path(directory), UINT64_MAX);
  return json && has_valid_seal(*json) ? parse_json(*json).take("settings") : Value();
}

}  // namespace waypost
