#pragma once

#include <map>
#include <set>

#include "state/experiment_state.h"

namespace waypost {

// Who held which slot when. The journal has no slots, so each worker takes the lowest free one.
class PageTimeline {
 public:
  void observe(const ExperimentState& state, const Fact& fact);

  bool is_live() const { return is_live_; }
  // {"began", "seconds", "slots", "spans"}, with the spans' times in seconds from the beginning.
  Value to_value() const;

 private:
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
  double now_ = 0;  // Endings carry no time, so they get the latest that any fact has had.
  bool is_live_ = false;
  std::vector<Span> spans_;
  std::map<std::size_t, std::size_t> open_spans_;      // By trial.
  std::map<std::size_t, std::size_t> rescale_counts_;  // Likewise.
  std::set<std::size_t> free_slots_;
  std::size_t slot_count_ = 0;
};

}  // namespace waypost
