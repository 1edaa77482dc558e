#include <rapidcheck.h>

#include <set>

#include "search/domain.h"
#include "search/space.h"
#include "support/support.h"

namespace waypost {
namespace {

std::set<double> values_of(const char* json) {
  const Domain domain(parse_json(json));
  Random random(1);
  std::set<double> seen;
  for (int i = 0; i < 3000; ++i) seen.insert(domain.draw(random).number());
  return seen;
}

TEST(Domain, IntegersExcludeUpperUnlessRounded) {
  EXPECT_THAT(values_of(R"({"kind":"randint","lower":-1,"upper":2})"), ElementsAre(-1, 0, 1));
  EXPECT_THAT(values_of(R"({"kind":"randint","lower":0,"upper":2,"q":1})"), ElementsAre(0, 1));
  EXPECT_THAT(values_of(R"({"kind":"lograndint","lower":1,"upper":4})"), ElementsAre(1, 2, 3));
  EXPECT_THAT(values_of(R"({"kind":"randint","lower":-7,"upper":12,"q":5})"),
              ElementsAre(-5, 0, 5, 10));
  EXPECT_THAT(values_of(R"({"kind":"lograndint","lower":1,"upper":13,"q":4})"),
              ElementsAre(4, 8, 12));
}

TEST(Domain, FloatsRoundToExactMultiplesEvenOfOne) {
  EXPECT_THAT(values_of(R"({"kind":"uniform","lower":0,"upper":2,"q":1})"), ElementsAre(0, 1, 2));
  EXPECT_THAT(values_of(R"({"kind":"loguniform","lower":0.1,"upper":0.4,"q":0.1})"),
              ElementsAre(0.1, 0.2, 0.3, 0.4));
}

TEST(Domain, DrawsStayInsideAnyBounds) {
  EXPECT_TRUE(rc::check([](double a, double b, std::int64_t i, std::int64_t j, std::uint64_t seed) {
    RC_PRE(a != b && i != j);
    Random random(seed);
    const auto draw = [&](const char* kind, Value lower, Value upper) {
      return Domain(Value::Map{{"kind", kind}, {"lower", lower}, {"upper", upper}}).draw(random);
    };
    const double real = draw("uniform", std::min(a, b), std::max(a, b)).number();
    RC_ASSERT(real >= std::min(a, b) && real < std::max(a, b));
    const std::int64_t whole = draw("randint", std::min(i, j), std::max(i, j)).integer();
    RC_ASSERT(whole >= std::min(i, j) && whole < std::max(i, j));
  }));
}

TEST(Space, TheFirstGridKeyInSortedOrderVariesFastest) {
  const Space space(parse_json(R"({"b": {"$grid": ["x", "y"]}, "a": [{"$grid": [1, 2, 3]}]})"));
  EXPECT_EQ(space.grid_points(), 6);
  EXPECT_THAT(space.varying_paths(), ElementsAre("a/0", "b"));
  EXPECT_EQ(space.config(1, Random(0)), parse_json(R"({"b": "x", "a": [2]})"));
  EXPECT_EQ(space.config(3, Random(0)), parse_json(R"({"b": "y", "a": [1]})"));
  EXPECT_EQ(space.config(7, Random(0)), space.config(1, Random(0)));
}

TEST(Space, AGridInsideAGridAddsItsPoints) {
  const Space space(parse_json(R"({"a": {"$grid": [0, {"n": {"$grid": [1, 2]}}]}})"));
  EXPECT_EQ(space.grid_points(), 3);
  EXPECT_EQ(space.config(2, Random(0)), parse_json(R"({"a": {"n": 2}})"));
}

TEST(Space, AddingAParameterLeavesTheOthersDraws) {
  const Value uniform = parse_json(R"({"$sample": {"kind": "uniform", "lower": 0, "upper": 1}})");
  const Value one = Space(Value::Map{{"x", uniform}}).config(5, Random(3));
  const Value two = Space(Value::Map{{"a", uniform}, {"x", uniform}}).config(5, Random(3));
  EXPECT_EQ(one["x"], two["x"]);
  EXPECT_NE(two["a"], two["x"]);
}

TEST(Space, RefusesAnEnormousGrid) {
  Value space = Value::Map();
  for (int i = 0; i < 70; ++i) space.set(std::to_string(i), parse_json(R"({"$grid": [0, 1]})"));
  EXPECT_THAT(message_of(ErrorKind::kInvalid, [&] { const Space refused(space); }),
              HasSubstr("more than 1000000000 points"));
}

}  // namespace
}  // namespace waypost
