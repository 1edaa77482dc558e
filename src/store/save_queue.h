#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <vector>

namespace waypost {

// What a failed write means for the saves that wait behind it.
enum class AfterFailure : std::uint8_t {
  // They are dropped too. A trial restarts from its last commit, and the waiting saves may have
  // superseded others on the assumption that the failed one would be there.
  kDropWaiting,
  // They are written. A manager's caller goes on training, so its later saves still count.
  kWriteWaiting,
};

struct SaveQueueRules {
  // Training waits while more saves than this are unwritten, which bounds what a kill can cost.
  std::size_t max_unwritten = 3;
  AfterFailure after_failure = AfterFailure::kDropWaiting;
};

// The pending checkpoints of one trial or one manager, from the snapshot to the commit.
//
// Saves are written one at a time in the order of their ids, and the front one is being written.
// The queue only decides: its owner does the writing, the waiting and the journaling, and receives
// every save that the queue drops. `Save` is whatever the owner needs in order to write one.
//
// The queue owns its entries, and a reference to one stays valid until that entry leaves. It is not
// thread-safe.
template <class Save>
class SaveQueue {
 public:
  struct Entry {
    std::size_t id = 0;
    Save save;
    // False for a save that others wait for, such as the other ranks of a job.
    bool may_be_superseded = true;
  };
  using Entries = std::list<Entry>;

  explicit SaveQueue(SaveQueueRules rules) : rules_(rules) {}

  bool empty() const { return entries_.empty(); }
  const Entries& entries() const { return entries_; }
  // Returns the save that is being written. The queue must not be empty.
  Entry& front() { return entries_.front(); }
  const Entry& newest() const { return entries_.back(); }

  // Returns whether training must wait for the disk.
  bool is_backlogged() const { return entries_.size() > rules_.max_unwritten; }
  // Returns whether save `id`, or the later save that superseded it, has been written or has
  // failed.
  bool has_finished(std::size_t id) const { return empty() || finished_through_ >= id; }

  // Adds a save, whose id must be the highest so far. Returns the waiting saves that it supersedes,
  // which have left the queue. `unwanted_ids()` returns the ids that retention would delete if
  // every queued save were written. It is called only when there is a save that could be dropped.
  template <class UnwantedIds>
  Entries push(Entry entry, const UnwantedIds& unwanted_ids) {
    entries_.push_back(std::move(entry));
    Entries superseded;
    // The front is being written and the newest is the resume point, so both stay.
    if (entries_.size() <= 2) return superseded;
    const auto last = std::prev(entries_.end());
    for (const std::size_t id : unwanted_ids()) {
      const auto waiting = std::ranges::find(std::next(entries_.begin()), last, id, &Entry::id);
      if (waiting != last && waiting->may_be_superseded) {
        superseded.splice(superseded.end(), entries_, waiting);
      }
    }
    return superseded;
  }

  // Removes the front save, which has been committed.
  void finish_write() {
    finished_through_ = front().id;
    entries_.pop_front();
  }

  // Removes the front save, whose write has failed. Returns the waiting saves that go with it.
  Entries fail_write() {
    finish_write();
    Entries dropped;
    if (rules_.after_failure == AfterFailure::kDropWaiting) dropped.swap(entries_);
    return dropped;
  }

 private:
  SaveQueueRules rules_;
  Entries entries_;
  std::optional<std::size_t> finished_through_;
};

}  // namespace waypost
