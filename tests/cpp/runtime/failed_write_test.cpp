#include "simulator/fake_world.h"
#include "support/support.h"

namespace waypost {
namespace {

// A trial that has been rescaled, and runs again from a snapshot that is not written yet.
class ResumedFromMemory : public testing::Test {
 protected:
  void SetUp() override {
    controller.start_trials({});
    controller.apply_command(
        "1", Value::Map{{"verb", "rescale"}, {"trial", trial().id}, {"workers", 2}}, {});
    controller.handle(event::SavePoint{.steps = 1}, {});
    controller.handle(event::Snapshotted{.pending = {.in_memory = true}}, {});
    controller.handle(event::WorkerEnded{}, {});
    controller.start_trials({});
    ASSERT_TRUE(trial().status == TrialStatus::kRunning && trial().has_unwritten());
    controller.take_effects();
  }

  const Trial& trial() const { return controller.state().trial(0); }
  bool orders_a_kill() {
    return std::ranges::any_of(controller.take_effects().commands, [](const Command& each) {
      return std::holds_alternative<command::KillTrial>(each);
    });
  }

  Controller controller{Ledger(),
                        {.opened = {.settings = test_settings(
                                        R"({"workers": {"min": 1, "max": 4}, "num_samples": 1})")},
                         .pool = ResourcePool(Resources(Value::Map{{"CPU", 4}}))},
                        Now()};
};

TEST_F(ResumedFromMemory, FailsAtOnceIfThatWriteFails) {
  controller.handle(event::WriteFailed{0, "The disk is broken."}, {});
  EXPECT_TRUE(orders_a_kill());
  controller.handle(event::WorkerEnded{.killed = true}, {});
  EXPECT_EQ(trial().error.at("type"), "StorageError");
  EXPECT_EQ(trial().failures, 1);
}

TEST_F(ResumedFromMemory, HearsOfALaterFailedWriteAtItsNextReport) {
  controller.handle(event::Written{0, "checkpoint_000000"}, {});
  controller.handle(event::SavePoint{.steps = 2, .kind = event::SavePoint::Kind::kRequired}, {});
  controller.handle(event::Snapshotted{}, {});
  controller.handle(event::WriteFailed{0, "The disk is broken."}, {});
  EXPECT_FALSE(orders_a_kill());
}

}  // namespace
}  // namespace waypost
