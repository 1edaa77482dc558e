#include "search/sampler.h"

#include "search/sobol.h"
#include "search/space.h"
#include "search/tpe.h"

namespace waypost {
namespace {

class RandomSampler final : public Sampler {
 public:
  RandomSampler(const Value& space, const Random& random, bool constant_over_grid)
      : space_(space), random_(random), constant_over_grid_(constant_over_grid) {}

  Value propose(std::size_t number) override {
    if (!constant_over_grid_) return space_.config(number, random_);
    return space_.config_at_grid_point(number, random_.fork(number / space_.grid_points()));
  }

 private:
  Space space_;
  Random random_;
  bool constant_over_grid_;
};

}  // namespace

std::unique_ptr<Sampler> make_sampler(const Value& description, const Value& space,
                                      const Random& random) {
  if (description.is_null()) return std::make_unique<RandomSampler>(space, random, false);
  const std::string& kind = description.at("kind").string();
  if (kind == "random") {
    return std::make_unique<RandomSampler>(space, random,
                                           description["constant_grid_search"].is_true());
  }
  if (kind == "sobol") return make_sobol_sampler(space, random);
  if (kind == "tpe") return make_tpe_sampler(description, space, random);
  fail(ErrorKind::kUnsupported, "This release has no searcher '{}'. Upgrade Waypost.", kind);
}

}  // namespace waypost
