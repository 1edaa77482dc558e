#pragma once

#include <optional>

#include "base/value.h"

namespace waypost {

// Where a trial's function is in its loop of steps, and so which of its reports count, and where
// it can save and pause. Without a loop, reports are the steps.
//
// A checkpoint stores this as its cursor, {"loop", "steps", "after"}. A resumed function runs from
// its first line, so the cursor also says which reports around the loop are in the history.
class StepLoop {
 public:
  struct Options {
    bool is_saved = false;       // The trial's own checkpoint has the present state.
    bool mentions_loop = false;  // The trial's code names tune.steps, so a loop may yet begin.
  };

  // `cursor` is the place that a checkpoint stored, or null.
  StepLoop(const Value& cursor, Options options);

  std::size_t steps_done() const { return steps_done_; }
  bool resumes() const { return resumes_; }  // From a checkpoint that was made after it began.
  bool has_begun() const { return has_begun_; }
  bool is_inside() const { return is_inside_; }

  // False for one outside the loop that was made before the checkpoint too.
  bool begin_report();
  // Whether a state that is saved for this report leaves something to do.
  bool can_pause() const;
  // Whether the report is a save point, in a trial that has tracked state.
  bool end_report(bool must_stop, bool is_returned);

  // No `count` means no end. True if a save must come before the first step: only a checkpoint
  // from inside the loop tells a resume to skip the reports so far.
  bool begin(std::optional<std::size_t> count);
  bool is_over() const { return count_ && steps_done_ >= *count_; }
  std::size_t begin_step();
  void end_step();
  // At its end, or by `break`.
  void leave() { is_inside_ = false; }

  // Notes a pass over the data. It gets a ticket if the step can run again from the loader's place,
  // which holds only for its first pass: a resume would make an earlier one again.
  std::optional<std::size_t> begin_pass();
  bool is_valid(std::size_t ticket) const { return ticket == save_points_; }
  // Whether a report has come since the last call.
  bool end_batch();

  // Notes a save point. True if the latest report describes the present state.
  bool pass_save_point();
  bool saves_at_return() const { return !is_saved_ || !has_begun_; }
  void note_saved() { is_saved_ = true; }
  Value cursor_at_report() const;
  Value cursor_at_save(bool has_returned) const;

 private:
  bool is_without_loop() const { return !has_begun_ && !mentions_loop_; }
  Value cursor(std::size_t steps) const;

  std::size_t steps_done_;
  std::size_t recorded_after_;  // Of the reports after the loop, those in the history.
  bool resumes_;
  bool is_saved_;
  bool mentions_loop_;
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
