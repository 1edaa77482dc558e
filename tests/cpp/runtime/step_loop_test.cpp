#include "worker/step_loop.h"

#include <gtest/gtest.h>

namespace waypost {
namespace {

using enum StepLoop::State;

StepLoop fresh() { return {Value(), {}}; }

bool report_is_save_point(StepLoop& loop, StepLoop::State state = kChanged) {
  EXPECT_TRUE(loop.begin_report(state));
  return loop.end_report({});
}

TEST(StepLoop, WithoutALoopReportsAreTheSteps) {
  StepLoop loop = fresh();
  EXPECT_TRUE(loop.can_pause());
  EXPECT_TRUE(report_is_save_point(loop));
  EXPECT_FALSE(loop.end_report({.is_returned = true}));
  EXPECT_TRUE(loop.saves_at_return());
  EXPECT_EQ(StepLoop(loop.cursor_at_return(), {.is_saved = true}).steps_done(), 2U);
}

TEST(StepLoop, OnlyTheFirstFewReportsOfAnUnchangedStateAreBaselines) {
  StepLoop loop = fresh();
  for (int i = 0; i < 4; ++i) EXPECT_FALSE(report_is_save_point(loop, kUnchanged));
  EXPECT_TRUE(report_is_save_point(loop, kUnchanged));
}

TEST(StepLoop, AResumeFromBeforeTheLoopSkipsTheReportsThatItRepeats) {
  StepLoop first = fresh();
  EXPECT_TRUE(report_is_save_point(first));
  StepLoop repeating(first.cursor_at_save(), {.is_saved = true});
  StepLoop training = repeating;
  EXPECT_FALSE(repeating.begin_report(kUnchanged));
  EXPECT_TRUE(repeating.begin_report(kUnchanged));
  EXPECT_TRUE(training.begin_report(kChanged));
}

TEST(StepLoop, AResumeSkipsEveryReportOfAnUnchangedStateThatIsInTheHistory) {
  StepLoop first = fresh();
  for (int i = 0; i < 6; ++i) report_is_save_point(first, kUnchanged);
  StepLoop resumed(first.cursor_at_save(), {.is_saved = true});
  for (int i = 0; i < 6; ++i) EXPECT_FALSE(resumed.begin_report(kUnchanged));
  EXPECT_TRUE(report_is_save_point(resumed, kUnchanged));
}

TEST(StepLoop, OnlyAStepWithAnotherAfterItCanPause) {
  StepLoop loop = fresh();
  loop.begin_report(kUnchanged);
  EXPECT_FALSE(loop.can_pause());
  EXPECT_FALSE(loop.begin(2));
  for (const bool is_first : {true, false}) {
    loop.begin_step();
    EXPECT_EQ(loop.can_pause(), is_first);
    EXPECT_FALSE(loop.end_report({.must_stop = true}));
    loop.end_step();
    EXPECT_EQ(loop.is_over(), !is_first);
  }
  loop.leave();
  EXPECT_FALSE(loop.can_pause());
}

TEST(StepLoop, AResumeSkipsTheReportsAroundTheLoopThatAreInTheHistory) {
  StepLoop first = fresh();
  report_is_save_point(first);
  EXPECT_TRUE(first.begin(1));
  EXPECT_EQ(first.begin_step(), 0U);
  first.end_step();
  first.leave();
  EXPECT_FALSE(report_is_save_point(first));

  StepLoop resumed(first.cursor_at_return(), {.is_saved = true});
  StepLoop extended = resumed;
  EXPECT_FALSE(resumed.begin_report(kChanged));
  EXPECT_FALSE(resumed.begin(1));
  EXPECT_TRUE(resumed.is_over());
  EXPECT_FALSE(resumed.saves_at_return());
  EXPECT_FALSE(resumed.begin_report(kChanged));
  EXPECT_TRUE(resumed.begin_report(kChanged));

  extended.begin(2);
  EXPECT_EQ(extended.begin_step(), 1U);
  extended.end_step();
  extended.leave();
  EXPECT_TRUE(extended.begin_report(kChanged));
}

TEST(StepLoop, AStepThatIsLeftRunsAgainUnlessTheFunctionReturned) {
  StepLoop loop = fresh();
  loop.begin(std::nullopt);
  loop.begin_step();
  EXPECT_EQ(loop.cursor_at_report()["steps"], Value(1));
  loop.leave();
  EXPECT_EQ(loop.cursor_at_save()["steps"], Value(0));
  EXPECT_EQ(loop.cursor_at_return()["steps"], Value(1));
}

TEST(StepLoop, OnlyTheFirstPassOfAStepMayBeLeft) {
  StepLoop loop = fresh();
  loop.begin(std::nullopt);
  loop.begin_step();
  const std::size_t ticket = loop.begin_pass().value_or(SIZE_MAX);
  EXPECT_TRUE(loop.is_valid(ticket));
  EXPECT_FALSE(loop.begin_pass());
  loop.pass_save_point();
  EXPECT_FALSE(loop.is_valid(ticket));
}

}  // namespace
}  // namespace waypost
