#include "worker/step_loop.h"

#include <utility>

namespace waypost {
namespace {

// After this many reports, a function that mentions tune.steps is assumed not to be using it.
constexpr std::size_t kMaxReportsBeforeLoop = 4;

}  // namespace

StepLoop::StepLoop(const Value& cursor, Options options)
    : steps_done_(cursor["steps"].optional_count().value_or(0)),
      recorded_after_(cursor["after"].optional_count().value_or(0)),
      resumes_(cursor["loop"].is_true()),
      is_saved_(options.is_saved),
      mentions_loop_(options.mentions_loop) {}

bool StepLoop::begin_report() {
  if (!has_begun_) return !resumes_;
  return is_inside_ || ++reports_after_ > recorded_after_;
}

bool StepLoop::can_pause() const {
  // A resume would repeat a report that comes before the loop.
  return is_inside_ ? steps_done_ + 1 != count_ : is_without_loop();
}

bool StepLoop::end_report(Report report) {
  is_scored_ = is_batch_scored_ = true;
  is_saved_ = false;
  if (is_inside_) return false;
  // Outside the loop, a save would make a resume repeat the report.
  if (has_begun_) return report.must_stop;
  ++steps_done_;
  const bool awaits_loop = mentions_loop_ && steps_done_ <= kMaxReportsBeforeLoop;
  // A return value needs no save point of its own, since the return that follows is one.
  return report.must_stop || !(awaits_loop || report.is_returned);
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
  if (++passes_in_step_ == 1 && (is_inside_ || is_without_loop())) return save_points_;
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
  return Value::Map{{"loop", has_begun_}, {"steps", steps}, {"after", reports_after_}};
}

}  // namespace waypost
