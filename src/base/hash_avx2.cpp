#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/hash.h"

namespace waypost {

void hash_update_avx2(void* state, const char* data, std::size_t size) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state), data, size);
}

}  // namespace waypost
