#include "worker/sequencer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/json.h"

namespace waypost {
namespace {

constexpr std::int64_t kMaxAmount = std::int64_t{1} << 53U;

// Converts a setting to a number of batches. Returns nothing if it is absent or below 1.
std::optional<std::size_t> in_batches(const Value& settings, std::string_view name) {
  const Value& given = settings[name];
  if (given.is_null()) return std::nullopt;
  const bool has_unit = given.is_map() && given.map().size() == 1;
  const std::string unit = has_unit ? given.map().front().first : "batches";
  const Value& amount = has_unit ? given.map().front().second : given;
  if (!amount.is_integer() || amount.integer() > kMaxAmount ||
      (unit != "batches" && unit != "records" && unit != "epochs")) {
    refuse(
        "{} must be a whole number of batches, or one of {{'batches': n}}, {{'records': n}} and "
        "{{'epochs': n}}, not {}.{}",
        name, preview(given), has_unit ? did_you_mean(unit, {"records", "epochs"}) : "");
  }
  if (amount.integer() < 1) return std::nullopt;
  if (unit == "batches") return amount.count();
  const auto needed = [&](std::string_view key) {
    if (settings[key].is_null()) refuse("{} is in {}, so {} must be given.", name, unit, key);
    return settings[key].count();
  };
  std::size_t records = amount.count();
  if (unit == "epochs" && (__builtin_mul_overflow(records, needed("records_per_epoch"), &records) ||
                           std::cmp_greater(records, kMaxAmount))) {
    refuse("{} is more than {} records.", name, kMaxAmount);
  }
  return std::max<std::size_t>(1, records / needed("batch_size"));
}

}  // namespace

Sequencer::Sequencer(const Value& settings, const Value& state)
    : length_(in_batches(settings, "length").value_or(0)),
      validation_period_(in_batches(settings, "validation_period")),
      checkpoint_period_(in_batches(settings, "checkpoint_period")),
      max_batches_(settings.at("scheduling_unit").count()),
      validates_first_(settings["initial_validation"].is_true()),
      saves_each_validation_(settings["checkpoint_policy"] == "all"),
      trained_(state["trained"].optional_count().value_or(0)),
      validations_(state["validations"].optional_count().value_or(0)),
      last_validation_(state["last_validation"].optional_count()),
      last_checkpoint_(state["last_checkpoint"].optional_count().value_or(0)) {
  if (length_ == 0) refuse("length must be at least 1, not {}.", preview(settings["length"]));
  if (const std::size_t goal = settings["extended_to"].optional_count().value_or(0);
      goal > validations_) {
    validation_period_ = validation_period_.value_or(length_);
    length_ = std::max(length_,
                       last_validation_.value_or(0) + (goal - validations_) * *validation_period_);
  }
}

Workload Sequencer::next() {
  const auto left_until = [this](std::size_t last, std::optional<std::size_t> period) {
    return period ? last + *period - std::min(trained_, last + *period) : SIZE_MAX;
  };
  const auto to_validation = [&] {
    return left_until(last_validation_.value_or(0), validation_period_);
  };
  const auto to_checkpoint = [&] { return left_until(last_checkpoint_, checkpoint_period_); };

  Workload work{trained_};
  const bool is_initial = validates_first_ && trained_ == 0 && !last_validation_;
  if (!is_initial && trained_ < length_) {
    work.batches = std::max<std::size_t>(
        1, std::min({to_validation(), to_checkpoint(), length_ - trained_, max_batches_}));
  }
  trained_ += work.batches;
  work.validates = is_initial || trained_ >= length_ || to_validation() == 0;
  work.checkpoints =
      trained_ >= length_ || to_checkpoint() == 0 || (work.validates && saves_each_validation_);
  if (work.validates) last_validation_ = trained_;
  if (work.validates) ++validations_;
  if (work.checkpoints) last_checkpoint_ = trained_;
  return work;
}

Value Sequencer::state() const {
  return Value::Map{{"trained", trained_},
                    {"validations", validations_},
                    {"last_validation", last_validation_},
                    {"last_checkpoint", last_checkpoint_}};
}

}  // namespace waypost
