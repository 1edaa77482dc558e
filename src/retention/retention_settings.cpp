#include "retention/retention_settings.h"

namespace waypost {

RetentionSettings RetentionSettings::parse(const Value& checkpoint_config) {
  RetentionSettings settings{
      .num_to_keep = checkpoint_config["num_to_keep"].optional_count(),
      .experiment_num_to_keep = checkpoint_config["experiment_num_to_keep"].optional_count(),
      .max_bytes = checkpoint_config["max_bytes"].optional_count(),
      .keep_last = checkpoint_config["keep_last"].optional_count(),
      .keep_every = checkpoint_config["keep_every"].optional_count(),
      .keep_every_s = checkpoint_config["keep_every_s"].as_number()};
  if (settings.keep_every == 0U || !(settings.keep_every_s.value_or(1) > 0)) {
    refuse("keep_every and keep_every_s must be greater than 0.");
  }
  if (const Value& metric = checkpoint_config["score_attribute"]; !metric.is_null()) {
    settings.objective = {metric.string(),
                          parse_mode(checkpoint_config.at("score_order").string())};
  }
  return settings;
}

}  // namespace waypost
