#pragma once

#include <unordered_set>

#include "control/ledger.h"

namespace waypost {

// Adds up the disk space that checkpoints take, and the space that sharing and retention have
// saved.
//
// It owns its data. Only one thread at a time may use it.
class PageStorage {
 public:
  void observe(const Fact& fact);
  // Returns {"used", "shared", "freed", "committed", "skipped", "checkpoints"}.
  Value to_value(const Ledger& ledger) const;

 private:
  std::unordered_set<std::uint64_t> written_copies_;
  std::uint64_t written_bytes_ = 0;
  std::size_t committed_ = 0;
  std::size_t skipped_ = 0;
};

}  // namespace waypost
