#pragma once

#include <optional>

#include "base/value.h"

namespace waypost {

// Tracks where a trial's function is in its tune.steps loop. That decides which of its reports
// count, and where it can save and pause. Without a loop, each report is a step.
//
// A checkpoint stores the position as its cursor, {"loop", "steps", "after"}. A resumed function
// runs from its first line, so the cursor also says which reports before and after the loop are in
// the history already.
//
// Nothing says in advance whether a loop will come. A report that is made before the tracked state
// has changed is a baseline: there is nothing to save at it, and a resumed function repeats it.
//
// The worker's Python Session owns it. It is not thread-safe.
class StepLoop {
 public:
  struct Options {
    bool is_saved = false;  // The trial's own checkpoint has the present state.
  };

  // Whether the tracked state has changed since the trial built or restored it.
  enum class State : std::uint8_t { kUnchanged, kChanged };

  struct Report {
    bool must_stop = false;    // The agent answered the report with "stop".
    bool is_returned = false;  // The metrics are the function's return value.
  };

  // `cursor` is the position that a checkpoint stored, or null.
  StepLoop(const Value& cursor, Options options);

  std::size_t steps_done() const { return steps_done_; }
  // Returns whether the checkpoint was made after the loop began.
  bool resumes() const { return resumes_; }
  bool has_begun() const { return has_begun_; }
  bool is_inside() const { return is_inside_; }

  // Returns whether the next report could be a baseline. Otherwise begin_report ignores its
  // argument.
  bool may_be_baseline() const;
  // Returns false for a report that must be skipped, because it is outside the loop and was already
  // made before the checkpoint.
  bool begin_report(State state);
  // Returns whether the trial could resume from a save at this report, and still have work to do.
  bool can_pause() const;
  // Returns whether the report is a save point, in a trial that has tracked state.
  bool end_report(Report report);

  // Begins a loop of `count` steps, or an endless one. Returns true if the trial must save before
  // the first step, because only a checkpoint from inside the loop makes a resume skip the reports
  // so far.
  bool begin(std::optional<std::size_t> count);
  bool is_over() const { return count_ && steps_done_ >= *count_; }
  std::size_t begin_step();
  void end_step();
  // Call this when the loop is left, at its end or by `break`.
  void leave() { is_inside_ = false; }

  // Notes that a pass over the data begins. Returns a ticket if the step could resume from the
  // middle of this pass. That holds only for a step's first pass, since a resume would repeat any
  // earlier one.
  std::optional<std::size_t> begin_pass();
  // A ticket is valid until the next save point.
  bool is_valid(std::size_t ticket) const { return ticket == save_points_; }
  // Returns whether the trial has reported since the last call.
  bool end_batch();

  // Notes a save point. Returns whether the latest report describes the present state.
  bool pass_save_point();
  bool saves_at_return() const { return !is_saved_ || !has_begun_; }
  void note_saved() { is_saved_ = true; }
  Value cursor_at_report() const;
  Value cursor_at_save() const;
  Value cursor_at_return() const;

 private:
  Value cursor(std::size_t steps) const;

  std::size_t steps_done_;
  std::size_t recorded_after_;  // How many reports after the loop are in the history.
  bool resumes_;
  bool is_saved_;
  bool repeats_baselines_;      // The history already has the baselines that the function reports.
  std::size_t baselines_left_;  // It is zero once the state has changed.
  bool is_baseline_ = false;    // Of the latest report.
  std::optional<std::size_t> count_;
  std::size_t reports_after_ = 0;
  std::size_t save_points_ = 0;
  std::size_t passes_in_step_ = 0;
  bool has_begun_ = false;
  bool is_inside_ = false;
  bool is_step_unfinished_ = false;
  bool is_scored_ = false;
  bool is_batch_scored_ = false;
};

}  // namespace waypost
