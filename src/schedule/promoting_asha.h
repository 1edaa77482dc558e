#pragma once

#include "schedule/asha.h"

namespace waypost {

// ASHA as Li et al. give it: a trial waits at each rung until it is among the best there, so a
// decision that came too early is made good later.
class PromotingAsha final : public Scheduler {
 public:
  PromotingAsha(AshaOptions options, Objective objective, const Random& random);

  Decision decide(const ReportedResult& result, const SchedulerContext& context) const override;
  std::optional<SchedulerAction> next(const SchedulerContext& context) const override;

 private:
  // Larger is better, and the earlier trial wins a tie.
  using Rank = std::pair<Score, std::int64_t>;
  struct Rung {
    std::set<Rank> top;  // The best 1/reduction_factor of all that arrived.
    std::set<Rank> rest;
    std::set<Rank, std::greater<>> waiting;
  };
  struct Place {
    std::size_t rungs_reached = 0;
    std::optional<Rank> waiting_as;  // At the last of those.
  };

  void on_added(std::size_t trial) override { places_[trial] = {}; }
  void on_result(const ReportedResult& result) override;
  void on_resumed(std::size_t trial, bool /*cloned*/) override { stop_waiting(trial); }
  void on_removed(std::size_t trial) override;

  std::size_t rungs_reached(const ReportedResult& result) const;
  Rank rank_of(const ReportedResult& result) const;
  std::size_t quota(std::size_t arrivals) const;
  bool would_be_on_top(const Rung& rung, const Rank& rank) const;
  std::optional<std::size_t> promotable(const SchedulerContext& context, bool last_call) const;
  void stop_waiting(std::size_t trial);

  AshaOptions options_;
  Objective objective_;
  AshaLadder ladder_;
  std::vector<std::vector<Rung>> rungs_;  // By bracket.
  std::map<std::size_t, Place> places_;
};

}  // namespace waypost
