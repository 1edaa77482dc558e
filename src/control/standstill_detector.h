#pragma once

#include "control/admission.h"

namespace waypost {

// Decides when a search in which nothing runs and nothing can start gives up, and tells the user
// why if work is left. The controller owns it, and everything that it refers to must outlive it. It
// is not thread-safe.
class StandstillDetector {
 public:
  StandstillDetector(Ledger& ledger, const RetentionEnforcer& retention, const Admission& admission)
      : ledger_(ledger), retention_(retention), admission_(admission) {}

  // Call this whenever no trial has a run and none could start.
  void on_idle(Now now);
  void on_progress() { idle_since_.reset(); }
  // A command may let trials start again, or be the first of several.
  void on_command(Now now);
  // No further command is waited for after a stop.
  void on_stop_command();

  bool has_given_up() const { return has_given_up_; }

 private:
  Ledger& ledger_;
  const RetentionEnforcer& retention_;
  const Admission& admission_;
  bool has_given_up_ = false;

  // Both times are from the steady clock.
  std::optional<double> idle_since_;
  std::optional<double> next_command_deadline_;
};

}  // namespace waypost
