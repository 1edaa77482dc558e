#include "views/page_timeline.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/overloaded.h"

namespace waypost {
namespace {

double rounded(double seconds) { return std::round(seconds * 1e4) / 1e4; }

}  // namespace

void PageTimeline::observe(const ExperimentState& state, const Fact& fact) {
  const auto interrupt_spans = [&] {
    while (!open_spans_.empty()) update(state.trial(open_spans_.begin()->first), "interrupted");
  };
  std::visit(
      Overloaded{[&](const fact::Opened& opened) {
                   interrupt_spans();  // The last owner died at some time before this one opened.
                   advance(opened.time);
                   is_live_ = true;
                 },
                 [&](const fact::Closed& closed) {
                   advance(closed.time);
                   interrupt_spans();
                   is_live_ = false;
                 },
                 [&](const fact::Started& started) {
                   advance(started.time);
                   open(state.trial(started.trial));
                 },
                 [&](const fact::Failed& failed) { update(state.trial(failed.trial), "failed"); },
                 [&](const auto& other) {
                   if constexpr (requires { other.time; }) advance(other.time);
                   if constexpr (requires { other.trial; }) {
                     update(state.trial(other.trial), "paused");
                   }
                 }},
      fact);
}

void PageTimeline::advance(double time) {
  if (!began_) began_ = time;
  now_ = std::max(now_, time - *began_);
}

void PageTimeline::open(const Trial& trial) {
  Span span{trial.index, now_, now_, trial.iteration, trial.iteration};
  span.rescaled =
      std::exchange(rescale_counts_[trial.index], trial.rescale_count) != trial.rescale_count;
  while (span.slots.size() < trial.workers) {
    span.slots.push_back(free_slots_.empty() ? slot_count_++
                                             : free_slots_.extract(free_slots_.begin()).value());
  }
  open_spans_[trial.index] = spans_.size();
  spans_.push_back(std::move(span));
}

void PageTimeline::update(const Trial& trial, std::string_view ending_if_unfinished) {
  const auto found = open_spans_.find(trial.index);
  if (found == open_spans_.end()) return;
  Span& span = spans_[found->second];
  if (trial.status == TrialStatus::kRunning) {
    span.last_iteration = trial.iteration;
    return;
  }
  const bool finished =
      trial.status == TrialStatus::kSaving || trial.status == TrialStatus::kTerminated;
  span.ending = finished ? "finished" : ending_if_unfinished;
  span.end = now_;
  free_slots_.insert(span.slots.begin(), span.slots.end());
  open_spans_.erase(found);
}

Value PageTimeline::to_value() const {
  Value::List spans;
  for (const Span& span : spans_) {
    spans.emplace_back(Value::Map{{"trial", span.trial},
                                  {"start", rounded(span.start)},
                                  {"end", rounded(span.ending == "running" ? now_ : span.end)},
                                  {"from", span.first_iteration},
                                  {"to", span.last_iteration},
                                  {"rescaled", span.rescaled},
                                  {"ending", span.ending},
                                  {"slots", Value::list_of(span.slots)}});
  }
  return Value::Map{
      {"began", began_}, {"seconds", now_}, {"slots", slot_count_}, {"spans", std::move(spans)}};
}

}  // namespace waypost
