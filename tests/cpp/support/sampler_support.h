#pragma once

#include <cmath>
#include <set>

#include "search/sampler.h"
#include "support/support.h"

namespace waypost {

using Loss = std::function<double(const Value&)>;

inline Value sample(const char* kind, const Value& lower, const Value& upper, const Value& q = {}) {
  return Value::tagged("$sample",
                       Value::Map{{"kind", kind}, {"lower", lower}, {"upper", upper}, {"q", q}});
}

inline Value unit_cube(int axes) {
  Value space = Value::Map();
  for (int i = 0; i < axes; ++i) space.set(text("x{}", i), sample("uniform", 0, 1));
  return space;
}

inline std::unique_ptr<Sampler> tpe(const Value& space, std::uint64_t seed = 1) {
  return make_sampler(SearcherSettings::parse(Value::Map{{"kind", "tpe"}, {"unknown", 1}}), space,
                      Random(seed));
}

inline constexpr int kComplete = -1;

// A trial that was cut short after 2^stage iterations, or else completed.
inline Observation with_loss(double loss, int stage = kComplete) {
  using Status = Observation::Status;
  return Observation::of(stage == kComplete ? Status::kCompleted : Status::kCutShort,
                         {{.values = {-loss}, .fidelity = std::ldexp(1, stage)}});
}

inline std::vector<Value> search(Sampler& sampler, std::size_t trials, const Loss& loss) {
  std::vector<Value> configs;
  for (std::size_t i = 0; i < trials; ++i) {
    sampler.add(configs.emplace_back(sampler.propose(i)));
    sampler.observe(i, with_loss(loss(configs.back())));
  }
  return configs;
}

inline std::size_t distinct(const std::vector<Value>& configs) {
  std::set<std::string> seen;
  for (const Value& config : configs) seen.insert(to_json(config));
  return seen.size();
}

inline double bowl(const Value& config) {
  double sum = 0;
  for (const auto& [name, value] : config.map()) sum += std::pow(value.number() - 0.3, 2);
  return sum;
}

inline constexpr const char* kConditional = R"({"model": {"$choice": [
    "none", {"$object": {"place": ["model", 1], "repr": "Tree"}},
    {"name": "a", "depth": {"$sample": {"kind": "randint", "lower": 0, "upper": 3}}},
    {"name": "b", "depth": {"$choice": [true, {"$tuple": [{"$choice": ["p", "q"]}, 7]}]}}]},
  "size": [{"$sample": {"kind": "loguniform", "lower": 0.1, "upper": 0.3, "q": 0.1}}]})";

}  // namespace waypost
