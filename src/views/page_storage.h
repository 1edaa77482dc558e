#pragma once

#include <unordered_set>

#include "control/ledger.h"

namespace waypost {

// The room that checkpoints take, and what sharing and retention have saved.
class PageStorage {
 public:
  void observe(const Fact& fact);
  // {"used", "shared", "freed", "committed", "skipped", "checkpoints"}
  Value to_value(const Ledger& ledger) const;

 private:
  std::unordered_set<std::uint64_t> written_copies_;
  std::uint64_t written_bytes_ = 0;
  std::size_t committed_ = 0;
  std::size_t skipped_ = 0;
};

}  // namespace waypost
