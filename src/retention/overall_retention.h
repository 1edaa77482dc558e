#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>

#include "numeric/objective.h"
#include "retention/top_set.h"
#include "store/footprint.h"

namespace waypost {

// How far the rules of a checkpoint's own series protect it.
enum class RetentionClass : std::uint8_t {
  kProtected,    // Nothing deletes it.
  kKeptLongest,  // Only the byte budget deletes it, once it has deleted all the others.
  kKept,         // Only the byte budget deletes it.
  kUnwanted,     // It stays only while it is among the best overall.
};

// The rules that look at all series together.
struct OverallRules {
  std::size_t best_count = 0;  // This many of the best checkpoints stay, whatever their series say.
  std::optional<std::uint64_t> max_bytes;
  // The budget leaves the best checkpoint if that alone would fit. A search needs this, or a moment
  // in which many trials hold resume points would cost it its result.
  bool spare_the_best = false;
};

// An index that ranks the checkpoints of all series and applies the OverallRules. Each change takes
// logarithmic time, so that a save costs the same in an experiment of any size. A RetentionPlanner
// owns it. It is not thread-safe.
class OverallRetention {
 public:
  struct Key {
    std::size_t series = 0;
    std::size_t id = 0;
    auto operator<=>(const Key&) const = default;
  };

  explicit OverallRetention(const OverallRules& rules) : rules_(rules), ranks_(rules.best_count) {}

  // Adds the checkpoint, or changes its score or class.
  void set(Key key, Score score, const Footprint& footprint, RetentionClass retention_class);
  void set_class(Key key, RetentionClass retention_class);
  void erase(Key key);

  // Returns the next checkpoint to delete: first the unwanted ones, and then the worst for as long
  // as the budget is exceeded.
  std::optional<Key> next_victim() const;
  bool is_among_best(Key key) const { return ranks_.is_in_top(entries_.at(key).rank); }
  bool would_be_among_best(Key key, Score score) const;
  // Returns whether the checkpoint has a score, and no other ranks higher.
  bool is_the_best(Key key) const;
  std::uint64_t protected_bytes() const { return protected_.bytes; }

 private:
  // A larger rank is better. On equal scores the earlier series wins, so that a later one has to
  // beat it. Without a score the later series wins. Within a series the newer checkpoint wins.
  using Rank = std::tuple<Score, std::int64_t, std::size_t>;
  struct Entry {
    Rank rank;
    Footprint footprint;
    RetentionClass retention_class{};

    // The budget deletes in this order.
    std::pair<bool, Rank> turn() const {
      return {retention_class == RetentionClass::kKeptLongest, rank};
    }
  };
  struct Usage {
    std::uint64_t bytes = 0;
    // How many checkpoints have each shared file.
    std::unordered_map<std::uint64_t, std::size_t> holders;

    void add(const Footprint& footprint);
    void remove(const Footprint& footprint);
  };

  static Rank rank_of(Key key, Score score);

  OverallRules rules_;
  std::map<Key, Entry> entries_;
  TopSet<Rank> ranks_;
  std::map<Rank, Key> unwanted_;
  std::map<std::pair<bool, Rank>, Key> unprotected_;
  Usage all_;
  Usage protected_;
};

}  // namespace waypost
