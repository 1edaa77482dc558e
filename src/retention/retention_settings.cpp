#include "retention/retention_settings.h"

namespace waypost {

RetentionSettings RetentionSettings::parse(const Value& checkpoint_config) {
  RetentionSettings settings{
      .num_to_keep = checkpoint_config["num_to_keep"].optional_count(),
      .experiment_num_to_keep = checkpoint_config["experiment_num_to_keep"].optional_count(),
      .max_bytes = checkpoint_config["max_bytes"].optional_count()};
  if (const Value& metric = checkpoint_config["score_attribute"]; !metric.is_null()) {
    settings.objective = {metric.string(),
                          parse_mode(checkpoint_config.at("score_order").string())};
  }
  return settings;
}

}  // namespace waypost
