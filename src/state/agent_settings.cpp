#include "state/agent_settings.h"

#include "base/item.h"

namespace waypost {

AgentSettings AgentSettings::parse(const Value& settings) {
  AgentSettings parsed{.time_limits = {.trial_s = settings["trial_timeout_s"].as_number(),
                                       .rank_s = settings["workers"]["timeout_s"].as_number()},
                       .has_initial_checkpoint = settings["restore"].is_true()};
  if (settings["reuse_actors"].is_true()) {
    parsed.reuse = settings["class"].is_true() ? Reuse::kInstance : Reuse::kProcess;
  }
  if (const auto bytes = settings["checkpoints"]["max_memory_bytes"].optional_count(); bytes > 0U) {
    parsed.max_snapshot_bytes = bytes;
  }

  LogOptions& logs = parsed.logs;
  logs.max_bytes = settings["max_log_bytes"].optional_count().value_or(logs.max_bytes);
  if (const Value& files = settings["log_files"]; !files.is_null()) {
    logs.names = {item_at(files, 0).string(), item_at(files, 1).string()};
    logs.create_empty = true;
  }

  SyncOptions& sync = parsed.sync;
  sync.period_s = settings["sync_period_s"].as_number().value_or(sync.period_s);
  sync.timeout_s = settings["sync_timeout_s"].as_number().value_or(sync.timeout_s);
  sync.trial_files = settings["sync_files"] != Value(false);
  sync.on_checkpoint = settings["sync_on_checkpoint"] != Value(false);
  return parsed;
}

}  // namespace waypost
