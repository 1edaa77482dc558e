#pragma once

#include <map>

#include "control/resource_pool.h"

namespace waypost {

// Tracks the trials that are to run with other resources. A trial gives up its grant only when the
// new one is certain to be free, and no other trial takes what it is waiting for. The controller
// owns it, and the pool must outlive it. It is not thread-safe.
class Rescales {
 public:
  explicit Rescales(const ResourcePool& pool) : pool_(pool) {}

  // Asks for `wanted` in place of the grant that a running trial holds.
  void request(std::size_t trial, const Grant& held, Demand wanted);
  bool is_requested(std::size_t trial) const { return requests_.contains(trial); }
  // Call this once the trial has shown that it can save. Only then does its request hold others
  // back.
  void confirm(std::size_t trial);
  // Call this at a save point. If it returns true, the trial must leave.
  bool begin(std::size_t trial);
  bool has_begun(std::size_t trial) const;
  void on_worker_ended(std::size_t trial);
  // Call this when the trial has started again, or no longer will.
  void forget(std::size_t trial) { requests_.erase(trial); }

  // Returns the trials that have left, and wait to start again.
  std::vector<std::size_t> in_transit() const;
  // Returns whether `other` fits now, and still would after the confirmed rescales.
  bool leaves_capacity_for(const Demand& other) const;

 private:
  struct Request {
    std::optional<Grant> held;  // It is empty once the trial has left.
    Demand wanted;
    bool is_confirmed = false;
    bool has_begun = false;
  };

  // Returns whether `last` fits once the chosen rescales are done.
  template <class Chosen>
  bool fits_after(const Chosen& is_chosen, const Demand& last) const;

  const ResourcePool& pool_;
  std::map<std::size_t, Request> requests_;
};

}  // namespace waypost
