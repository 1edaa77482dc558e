#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "retention/retention.h"
#include "store/footprint.h"

namespace waypost {

// What a checkpoint's own series (a trial, or a manager) says about it.
enum class RetentionClass : std::uint8_t {
  kProtected,  // Nothing removes it.
  kKept,       // Only the byte budget does.
  kUnwanted,   // It stays only while it is among the best overall.
};

RetentionClass retention_class_of(Verdict verdict);

// The rules that look at all series together: the best K, and a budget of bytes. It is kept up to
// date rather than worked out anew, so that a save costs the same in an experiment of any size.
class OverallRetention {
 public:
  struct Key {
    std::size_t series = 0;
    std::size_t id = 0;
    auto operator<=>(const Key&) const = default;
  };

  struct Rules {
    std::size_t best_count = 0;
    std::optional<std::uint64_t> max_bytes;
    // The budget leaves the best checkpoint if that alone would fit. Otherwise a moment in which
    // many trials hold resume points would cost a search its result.
    bool spare_the_best = false;
  };

  explicit OverallRetention(Rules rules) : rules_(rules) {}

  // Adds the checkpoint, or changes its standing.
  void set(Key key, Score score, const Footprint& footprint, RetentionClass retention_class);
  void erase(Key key);
  std::vector<std::size_t> ids_in(std::size_t series) const;

  // The next checkpoint to delete: the unwanted, then the worst while the budget is exceeded.
  std::optional<Key> next_victim() const;
  bool is_among_best(Key key) const { return best_.contains(entries_.at(key).rank); }
  bool would_be_among_best(Key key, Score score) const;
  // Whether it has a score, and none is better.
  bool is_the_best(Key key) const;
  std::uint64_t protected_bytes() const { return protected_.bytes; }

 private:
  // Larger is better. On equal scores the earlier series wins, so a later one has to beat it; with
  // no score the later one does. Within a series the newer wins.
  using Rank = std::tuple<Score, std::int64_t, std::size_t>;
  struct Entry {
    Rank rank;
    Footprint footprint;
    RetentionClass retention_class;
  };
  struct Usage {
    std::uint64_t bytes = 0;
    std::unordered_map<std::uint64_t, std::size_t> holders;  // By shared file.

    void add(const Footprint& footprint);
    void remove(const Footprint& footprint);
  };

  static Rank rank_of(Key key, Score score);

  Rules rules_;
  std::map<Key, Entry> entries_;
  std::set<Rank> best_;
  std::set<Rank> rest_;
  std::map<Rank, Key> unwanted_;
  std::map<Rank, Key> unprotected_;
  Usage all_;
  Usage protected_;
};

}  // namespace waypost
