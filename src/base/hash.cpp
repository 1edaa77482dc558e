#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <new>

#include "base/text.h"

namespace waypost {

// This avoids the general formatter, because it runs for every record of a journal.
std::string Digest::hex() const {
  std::string digits(kHexDigits, '0');
  char* digit = digits.data();
  for (const std::uint64_t half : {high, low}) {
#pragma GCC unroll 16
    for (int shift = 60; shift >= 0; shift -= 4) *digit++ = "0123456789abcdef"[half >> shift & 15];
  }
  return digits;
}

Digest hash_bytes(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

Hasher::Hasher() : state_(XXH3_createState()) {
  if (state_ == nullptr) throw std::bad_alloc();
  XXH3_128bits_reset(static_cast<XXH3_state_t*>(state_));
}

Hasher::~Hasher() { XXH3_freeState(static_cast<XXH3_state_t*>(state_)); }

void Hasher::update(std::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    hash_update_avx2(state_, bytes.data(), bytes.size());
    return;
  }
#endif
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state_), bytes.data(), bytes.size());
}

Digest Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(static_cast<XXH3_state_t*>(state_));
  return {hash.high64, hash.low64};
}

}  // namespace waypost
