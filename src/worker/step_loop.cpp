#include "worker/step_loop.h"

#include <utility>

namespace waypost {
namespace {

// Later reports are save points even if the state seems unchanged, so that every trial can pause.
constexpr std::size_t kMaxBaselines = 4;

}  // namespace

StepLoop::StepLoop(const Value& cursor, Options options)
    : steps_done_(cursor["steps"].optional_count().value_or(0)),
      recorded_after_(cursor["after"].optional_count().value_or(0)),
      resumes_(cursor["loop"].is_true()),
      is_saved_(options.is_saved),
      repeats_baselines_(steps_done_ > 0),
      baselines_left_(repeats_baselines_ ? steps_done_ : kMaxBaselines) {}

bool StepLoop::may_be_baseline() const { return !has_begun_ && !resumes_ && baselines_left_ > 0; }

bool StepLoop::begin_report(State state) {
  is_baseline_ = may_be_baseline() && state == State::kUnchanged;
  baselines_left_ = is_baseline_ ? baselines_left_ - 1 : 0;
  if (has_begun_) return is_inside_ || ++reports_after_ > recorded_after_;
  return !resumes_ && !(is_baseline_ && repeats_baselines_);
}

bool StepLoop::can_pause() const {
  return is_inside_ ? steps_done_ + 1 != count_ : !has_begun_ && !is_baseline_;
}

bool StepLoop::end_report(Report report) {
  is_scored_ = is_batch_scored_ = true;
  is_saved_ = false;
  if (is_inside_) return false;
  // Outside the loop, a save would make a resume repeat the report.
  if (has_begun_) return report.must_stop;
  ++steps_done_;
  // A return value needs no save point of its own, since the return that follows is one.
  return report.must_stop || !(is_baseline_ || report.is_returned);
}

bool StepLoop::begin(std::optional<std::size_t> count) {
  has_begun_ = true;
  count_ = count;
  return !resumes_ && std::exchange(steps_done_, 0) > 0;
}

std::size_t StepLoop::begin_step() {
  is_inside_ = is_step_unfinished_ = true;
  is_scored_ = is_saved_ = false;
  recorded_after_ = passes_in_step_ = 0;
  return steps_done_;
}

void StepLoop::end_step() {
  is_step_unfinished_ = false;
  ++steps_done_;
}

std::optional<std::size_t> StepLoop::begin_pass() {
  if (++passes_in_step_ == 1 && (is_inside_ || !(has_begun_ || resumes_))) return save_points_;
  return std::nullopt;
}

bool StepLoop::end_batch() { return std::exchange(is_batch_scored_, false); }

bool StepLoop::pass_save_point() {
  ++save_points_;
  passes_in_step_ = 0;
  return is_scored_;
}

Value StepLoop::cursor_at_report() const { return cursor(steps_done_ + (is_inside_ ? 1 : 0)); }

Value StepLoop::cursor_at_save() const { return cursor(steps_done_); }

Value StepLoop::cursor_at_return() const {
  // Only `extend` or a clone continues after a return, and it begins with the next step.
  return cursor(steps_done_ + (is_step_unfinished_ ? 1 : 0));
}

Value StepLoop::cursor(std::size_t steps) const {
  return Value::Map{{"loop", has_begun_ || resumes_}, {"steps", steps}, {"after", reports_after_}};
}

}  // namespace waypost
