#include "simulator/fake_world.h"
#include "support/support.h"

namespace waypost {
namespace {

// The budget has room for four of the simulator's checkpoints.
Value promoting_under_a_budget() {
  return test_settings(R"({
      "num_samples": 16, "max_failures": -1, "checkpoints": {"max_bytes": 48000},
      "scheduler": {"kind": "asha", "time_attr": "training_iteration", "max_t": 8, "brackets": 1,
                    "grace_period": 1, "reduction_factor": 3, "stop_last_trials": true,
                    "promote": true}})");
}

TEST(Budget, PromotingAshaRunsEveryTrialWhateverTheDiskAndTheKills) {
  FakeWorld unbroken({.settings = promoting_under_a_budget(), .write_speed = 1}, 0);
  unbroken.run();
  for (std::uint64_t seed = 1; seed <= 30; ++seed) {
    SCOPED_TRACE(seed);
    const int slots = 1 + static_cast<int>(seed % 3);
    FakeWorld world({.settings = promoting_under_a_budget(),
                     .slots = slots,
                     .kill_chance = seed % 2 == 0 ? 0.01 : 0,
                     .write_speed = 0.02},
                    seed);
    world.run();
    EXPECT_EQ(world.state().count(TrialStatus::kTerminated), 16);
    if (slots > 1) continue;
    EXPECT_EQ(world.outcome(), unbroken.outcome());
  }
}

}  // namespace
}  // namespace waypost
