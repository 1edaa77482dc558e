#pragma once

#include <deque>
#include <limits>

#include "control/retention_keeper.h"

namespace waypost {

// One attempt's checkpoints, from the decision to save until the commit.
class TrialSaves {
 public:
  TrialSaves(Ledger& ledger, RetentionKeeper& retention, const Trial& trial,
             std::optional<std::size_t> resumed_from)
      : ledger_(ledger), retention_(retention), trial_(trial), in_use_(resumed_from) {}

  bool is_new_best(const TrialResult& result) const;
  bool is_periodic_save_due(std::size_t steps, double now) const;

  // The id that the next snapshot will have. It is the same until that snapshot arrives.
  std::size_t reserve();
  bool has_reservation() const { return reserved_.has_value(); }
  void accept(Offer offer, double blocked_seconds, double now);

  void on_written(const event::Written& written);
  void on_write_failed();
  void on_worker_ended();

  bool idle() const { return queue_.empty(); }
  // Training should wait, or a kill would cost more than a few checkpoints' work.
  bool is_backlogged() const;

 private:
  struct Queued {
    std::size_t checkpoint;
    Offer offer;
  };

  std::optional<std::size_t> in_use() const;
  void drop_superseded();
  void write_front();

  Ledger& ledger_;
  RetentionKeeper& retention_;
  const Trial& trial_;
  std::optional<std::size_t> in_use_;
  std::optional<std::size_t> reserved_;
  std::deque<Queued> queue_;  // The front is being written.
  double saved_at_ = -std::numeric_limits<double>::infinity();
  double blocked_seconds_ = 0;
  double write_seconds_ = 0;
};

}  // namespace waypost
