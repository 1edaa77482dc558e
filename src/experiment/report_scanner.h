#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "journal/reader.h"

namespace waypost {

// A `reported` fact that only moves its trial on by one iteration: the decision is to continue,
// there is no checkpoint, and no metric is one of those that the state adds up.
struct PlainReport {
  std::size_t trial = 0;
  std::size_t iteration = 0;
  double seconds = 0;
  // A hash of the metrics' names, and of which metrics are numbers.
  std::uint64_t metric_names = 0;
};

// Recognises plain reports without building a Value, which takes many times as long. A record's
// members may be in any order, and unknown members are ignored.
//
// It owns its data. Only one thread at a time may use it.
class ReportScanner {
 public:
  // Returns nothing for any other record, and whenever there is doubt. JournalRecord::parse then
  // has the last word.
  std::optional<PlainReport> scan(const JournalRecord& record);

 private:
  enum class Member : std::uint8_t {
    kSeq,
    kFact,
    kTrial,
    kIteration,
    kSeconds,
    kDecision,
    kMetrics,  // A plain report has every member up to this one.
    kCheckpoint,
    kIgnored,
  };
  struct Key {
    std::string text;  // All between the previous value and this member's, such as `,"trial":`.
    Member member = Member::kIgnored;
  };

  static Member member_named(std::string_view name);

  // The keys that earlier records had, by position. Checking a guess is much faster than searching
  // for a key's end, and a journal's reports almost always repeat their order.
  std::vector<Key> last_keys_;
};

}  // namespace waypost
