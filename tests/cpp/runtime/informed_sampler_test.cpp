#include <deque>

#include "control/controller.h"
#include "simulator/fake_world.h"
#include "support/support.h"

namespace waypost {
namespace {

// A search whose background jobs run only when the test says so.
class SlowSampler : public testing::Test {
 protected:
  SlowSampler()
      : controller({},
                   {.opened = {.settings = test_settings(R"({"num_samples": 50,
                       "searcher": {"kind": "auto", "max_t": 16},
                       "scheduler": {"kind": "auto", "max_t": 16,
                                     "time_attr": "training_iteration"}})")},
                    .pool = ResourcePool(Resources(Value::Map{{"CPU", 2}})),
                    .background = [this](auto job) { jobs.push_back(std::move(job)); }},
                   {}) {}

  void run_job() {
    ASSERT_EQ(jobs.size(), 1);
    jobs.front()();
    jobs.pop_front();
  }

  void start_both_trials() {
    for (int i = 0; i < 2; ++i) {
      controller.start_trials({});
      run_job();
    }
    controller.start_trials({});
    ASSERT_EQ(controller.state().count(TrialStatus::kRunning), 2);
  }

  static Event report_of(std::size_t trial) {
    return event::Reported{.trial = trial, .metrics = Value::Map{{"score", 1}}};
  }

  void judge_and_handle(const Event& event) {
    ASSERT_FALSE(controller.prepare_for(event, {}));
    run_job();
    ASSERT_TRUE(controller.prepare_for(event, {}));
    controller.handle(event, {});
  }

  std::deque<std::function<void()>> jobs;
  Controller controller;
};

TEST_F(SlowSampler, TheSearchWaitsForAProposalHoweverLongItTakes) {
  controller.start_trials({});
  controller.start_trials({1000, 1000});
  EXPECT_FALSE(controller.is_done());
  EXPECT_THAT(controller.state().trials(), testing::IsEmpty());
  run_job();
  controller.start_trials({1000, 1000});
  EXPECT_EQ(controller.state().count(TrialStatus::kRunning), 1);
}

TEST_F(SlowSampler, JudgingOneTrialDoesNotHoldUpAnothersReport) {
  start_both_trials();
  judge_and_handle(report_of(0));
  judge_and_handle(report_of(0));
  ASSERT_FALSE(controller.prepare_for(report_of(1), {}));
  // The third result of trial 0 lies between two rungs.
  ASSERT_TRUE(controller.prepare_for(report_of(0), {}));
  controller.handle(report_of(0), {});
  EXPECT_EQ(controller.state().trial(0).iteration, 3);
  EXPECT_FALSE(controller.prepare_for(report_of(1), {}));
  run_job();
  EXPECT_TRUE(controller.prepare_for(report_of(1), {}));
}

}  // namespace
}  // namespace waypost
