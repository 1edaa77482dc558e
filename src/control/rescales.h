#pragma once

#include <map>

#include "control/resource_pool.h"

namespace waypost {

// Trials on their way to another allocation. One leaves the old only when the new is certain to be
// there, and no other trial takes what it is waiting for.
class Rescales {
 public:
  explicit Rescales(const ResourcePool& pool) : pool_(pool) {}

  // For a running trial.
  void request(std::size_t trial, const Grant& held, Demand wanted);
  bool is_requested(std::size_t trial) const { return rescales_.contains(trial); }
  // Its wish holds others back only once it has shown that it can save.
  void confirm(std::size_t trial);
  // At a save point. If true, the trial must leave.
  bool begin(std::size_t trial);
  bool has_begun(std::size_t trial) const;
  void on_worker_ended(std::size_t trial);
  // It has started again, or is no longer going to.
  void forget(std::size_t trial) { rescales_.erase(trial); }

  // Those that have left, and wait to start again.
  std::vector<std::size_t> in_transit() const;
  bool leaves_capacity_for(const Demand& other) const;

 private:
  struct Move {
    std::optional<Grant> held;
    Demand wanted;
    bool is_confirmed = false;
    bool has_begun = false;
  };

  // Whether `last` fits once the chosen moves are made.
  template <class Chosen>
  bool fits_after(const Chosen& is_chosen, const Demand& last) const;

  const ResourcePool& pool_;
  std::map<std::size_t, Move> rescales_;
};

}  // namespace waypost
