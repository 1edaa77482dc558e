#include "os/termination_delay.h"

#include <csignal>
#include <iostream>

#include "support/support.h"

namespace waypost {
namespace {

void signal_under_two_delays() {
  std::signal(SIGTERM, SIG_DFL);
  {
    const TerminationDelay first;
    {
      const TerminationDelay second;
      std::raise(SIGTERM);
    }
    std::cerr << "written\n";
  }
  std::cerr << "survived\n";
}

TEST(TerminationDelayDeathTest, TheSignalActsWhenTheLastDelayEnds) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(signal_under_two_delays(), testing::KilledBySignal(SIGTERM), "^written\n$");
}

TEST(TerminationDelay, LeavesTheProgramsOwnChoiceAlone) {
  const auto before = std::signal(SIGTERM, SIG_IGN);
  {
    const TerminationDelay delay;
    std::raise(SIGTERM);
  }
  EXPECT_EQ(std::signal(SIGTERM, before), SIG_IGN);
}

}  // namespace
}  // namespace waypost
