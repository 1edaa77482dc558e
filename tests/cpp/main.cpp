#include <gmock/gmock.h>

#include <cstdlib>

#include "support/tiny_worker.h"

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == waypost::kTemplateFlag) waypost::serve_tiny_trials();
  // The property tests are seeded. Set RC_PARAMS to try other seeds.
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
