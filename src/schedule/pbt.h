#pragma once

#include "schedule/population.h"

namespace waypost {

// Population-based training with its original explore step. Each mutable value of the donor's
// config is resampled, multiplied by a perturbation factor, or moved to a neighbour in its list.
class Pbt final : public Population {
 public:
  Pbt(const Value& description, Objective objective, const Random& random);

  Value explore(std::size_t trial, const Value& config, Random& random,
                Value::List& redraw) const override;
  std::vector<Warning> out_of_range(const Value& config) const override;

 private:
  void mutate(Value& config, const Value& mutations, Value::List path, Random& random,
              Value::List& redraw) const;
  Value scaled(const Value& value, Random& random) const;

  // The rules, nested like a config. Each leaf is a list, {"$sample": ...}, {"$choice": ...} or
  // {"$function": 0}.
  Value mutations_;
  double resample_probability_;
  bool keep_in_range_;
  std::vector<double> factors_;
};

}  // namespace waypost
