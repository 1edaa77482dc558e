#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace waypost {

// An XXH3-128 hash.
struct Digest {
  static constexpr std::size_t kHexDigits = 32;

  std::uint64_t high = 0;
  std::uint64_t low = 0;

  std::string hex() const;
};

Digest hash_bytes(std::string_view bytes);

// Computes the hash of hash_bytes from pieces, with the widest instructions that the CPU has. It
// owns its state, and is not thread-safe.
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

// Only Hasher calls this. It has its own file so that nothing else is compiled for AVX2.
void hash_update_avx2(void* state, const char* data, std::size_t size);

}  // namespace waypost
