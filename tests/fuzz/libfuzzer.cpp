// libFuzzer's way in. WAYPOST_FUZZ names the target.
#include <algorithm>
#include <cstdlib>

#include "fuzz.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                    unsigned seed) {
  waypost::Random random(seed);
  if (random.below(4) == 0) return LLVMFuzzerMutate(data, size, max_size);
  return waypost::fuzz::mutate({data, size}, random).copy(data, max_size);
}

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using waypost::fuzz::kTargets;
  static const char* const name = std::getenv("WAYPOST_FUZZ");
  static const auto* const target =
      std::ranges::find(kTargets, name != nullptr ? name : "", &waypost::fuzz::Target::name);
  waypost::fuzz::expect(target != kTargets.end(), "WAYPOST_FUZZ names a folder of the corpus");
  target->run({data, size});
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
