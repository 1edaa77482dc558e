#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace waypost {

// XXH3-128.
struct Digest {
  static constexpr std::size_t kHexDigits = 32;

  std::uint64_t high = 0;
  std::uint64_t low = 0;

  std::string hex() const;
};

Digest hash_bytes(std::string_view bytes);

// The same hash, fed in pieces, with the widest instructions this CPU has.
class Hasher {
 public:
  Hasher();
  ~Hasher();
  Hasher(const Hasher&) = delete;
  Hasher& operator=(const Hasher&) = delete;

  void update(std::string_view bytes);
  Digest digest() const;

 private:
  void* state_;
};

// Private to hash.cpp; it has a file of its own so that only it is compiled for AVX2.
void hash_update_avx2(void* state, const char* data, std::size_t size);

}  // namespace waypost
