#pragma once

#include "schedule/asha.h"

namespace waypost {

// ASHA with promotion, as in the paper that asha.h cites. A trial pauses at each rung until it is
// in the best 1/reduction_factor there, so a trial that was judged too early can still resume
// later.
class PromotingAsha final : public Scheduler {
 public:
  PromotingAsha(AshaOptions options, Objective objective, const Random& random);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;
  std::vector<std::size_t> expendable(const SchedulerContext& context) const override;

 private:
  // A score and the negated trial number. Larger is better, so the earlier trial wins a tie.
  using Rank = std::pair<Score, std::int64_t>;
  struct Rung {
    std::set<Rank> top;  // The best 1/reduction_factor of all trials that reached the rung.
    std::set<Rank> rest;
    std::set<Rank, std::greater<>> waiting;  // The trials that await promotion, best first.
  };
  struct Progress {
    std::size_t rungs_reached = 0;
    // Set while the trial waits at the last rung that it reached.
    std::optional<Rank> waiting_rank;
  };

  // Which waiting trials may be promoted.
  enum class Eligible : std::uint8_t {
    kTopOnly,
    kTopOrBestOfSmallRung,  // A rung is small if it has too few entries for `top` to hold one.
  };

  void on_added(std::size_t trial) override { progress_[trial] = {}; }
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, ResumeKind /*kind*/) override { stop_waiting(trial); }
  void on_removed(std::size_t trial) override;

  std::size_t rungs_reached(const ReportedResult& result) const;
  Rank rank_of(const ReportedResult& result) const;
  std::size_t top_size(std::size_t entries) const;
  bool would_be_in_top(const Rung& rung, const Rank& rank) const;
  std::optional<std::size_t> promotable(const SchedulerContext& context, Eligible eligible) const;
  void stop_waiting(std::size_t trial);

  AshaOptions options_;
  Objective objective_;
  AshaBrackets brackets_;
  std::vector<std::vector<Rung>> rungs_;  // Indexed by bracket and then by rung.
  std::map<std::size_t, Progress> progress_;
};

}  // namespace waypost
