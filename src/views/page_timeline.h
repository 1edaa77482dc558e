#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "state/experiment_state.h"

namespace waypost {

// Records which trial held which slot, and when. The journal does not name slots, so each worker is
// given the lowest free one.
//
// It owns its data. Only one thread at a time may use it.
class PageTimeline {
 public:
  // Call it right after each fact has been applied to `state`.
  void observe(const ExperimentState& state, const Fact& fact);

  bool is_live() const { return is_live_; }
  // Returns {"began", "seconds", "slots", "spans"}. The spans' times are in seconds since "began".
  Value to_value() const;

 private:
  // One attempt of a trial.
  struct Span {
    std::size_t trial = 0;
    double start = 0;
    double end = 0;
    std::size_t first_iteration = 0;
    std::size_t last_iteration = 0;
    bool rescaled = false;
    std::string_view ending = "running";
    std::vector<std::size_t> slots;
  };

  void advance(double time);
  void open(const Trial& trial);
  void update(const Trial& trial, std::string_view ending_if_unfinished);

  std::optional<double> began_;
  // The latest time in any fact. The facts that end an attempt have no time, so they get this one.
  double now_ = 0;
  bool is_live_ = false;
  std::vector<Span> spans_;
  std::map<std::size_t, std::size_t> open_spans_;      // By trial, an index into `spans_`.
  std::map<std::size_t, std::size_t> rescale_counts_;  // By trial, as of its latest start.
  std::set<std::size_t> free_slots_;
  std::size_t slot_count_ = 0;
};

}  // namespace waypost
