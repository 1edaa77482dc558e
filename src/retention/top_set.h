#pragma once

#include <optional>
#include <set>

namespace waypost {

// An ordered set that knows which of its items are the `count` largest. Each change takes
// logarithmic time. It is not thread-safe.
template <class Item>
class TopSet {
 public:
  explicit TopSet(std::size_t count) : count_(count) {}

  // Returns the item that has left the top, which may be the new one.
  std::optional<Item> insert(const Item& item) {
    top_.insert(item);
    if (top_.size() <= count_) return std::nullopt;
    return *rest_.insert(top_.extract(top_.begin())).position;
  }
  // Returns the item that has entered the top.
  std::optional<Item> erase(const Item& item) {
    rest_.erase(item);
    if (top_.erase(item) == 0 || rest_.empty()) return std::nullopt;
    return *top_.insert(rest_.extract(std::prev(rest_.end()))).position;
  }

  bool is_in_top(const Item& item) const { return top_.contains(item); }
  bool would_be_in_top(const Item& item) const {
    return top_.size() < count_ || (!top_.empty() && item > *top_.begin());
  }
  // The set must not be empty.
  const Item& largest() const { return *(top_.empty() ? rest_ : top_).rbegin(); }

 private:
  std::size_t count_;
  std::set<Item> top_;
  std::set<Item> rest_;
};

}  // namespace waypost
