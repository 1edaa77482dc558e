#include <gmock/gmock.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // The property tests are seeded. Set RC_PARAMS to try other seeds.
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
