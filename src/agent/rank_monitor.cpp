#include "agent/rank_monitor.h"

#include <algorithm>

#include "base/text.h"

namespace waypost {
namespace {

// After this long without progress, every rank's heartbeat is up to date.
constexpr double kDeadlockSeconds = 5;
constexpr std::size_t kMaxRanksNamed = 8;

constexpr std::string_view kSameCallsAdvice =
    "Every rank must call tune.track, tune.steps and tune.report alike and equally often; only "
    "rank 0's metrics count.";

// The error is marked "repeats", because a retry would fail in the same way.
Value rank_usage_error(const std::string& message) {
  return Value::Map{{"type", "UsageError"},
                    {"module", "waypost"},
                    {"message", text("{} {}", message, kSameCallsAdvice)},
                    {"repeats", true}};
}

}  // namespace

void RankMonitor::on_heartbeat(std::size_t rank, const Value& heartbeat, double now) {
  RankState& own = ranks_.at(rank);
  const std::size_t count = heartbeat.at("collectives").count();
  if (std::exchange(own.collectives, count) != count) progressed_at_ = now;
  own.is_blocked = heartbeat["blocked"].is_true();
  own.location = heartbeat.at("at").string();
}

void RankMonitor::on_arrived(std::size_t rank, std::string activity, double now) {
  ranks_.at(rank).activity = std::move(activity);
  progressed_at_ = now;
}

void RankMonitor::on_released(double now) {
  for (RankState& rank : ranks_) rank.activity.reset();
  progressed_at_ = released_at_ = now;
}

bool RankMonitor::have_all_arrived() const {
  return std::ranges::all_of(ranks_,
                             [](const RankState& rank) { return rank.activity.has_value(); });
}

Value RankMonitor::mismatch_error() const {
  std::optional<std::size_t> first;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!ranks_[rank].activity) continue;
    if (!first) first = rank;
    if (ranks_[rank].activity == ranks_[*first].activity) continue;
    return rank_usage_error(text("Rank {} {}, while rank {} {}.", rank, *ranks_[rank].activity,
                                 *first, *ranks_[*first].activity));
  }
  return {};
}

// Returns the ranks that have not arrived and have joined the fewest collective operations.
std::vector<std::size_t> RankMonitor::laggards() const {
  std::size_t fewest = SIZE_MAX;
  for (const RankState& rank : ranks_) {
    if (!rank.activity) fewest = std::min(fewest, rank.collectives);
  }
  std::vector<std::size_t> behind;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!ranks_[rank].activity && ranks_[rank].collectives == fewest) behind.push_back(rank);
  }
  return behind;
}

std::string RankMonitor::describe_rank(std::size_t rank) const {
  return ranks_[rank].location.empty() ? text("rank {}", rank)
                                       : text("rank {} (at {})", rank, ranks_[rank].location);
}

// Detects a rank that waits at the barrier while the others wait for it in a collective operation.
Value RankMonitor::deadlock_error() const {
  const auto waiting =
      std::ranges::find_if(ranks_, [](const RankState& rank) { return rank.activity.has_value(); });
  const bool is_stuck =
      waiting != ranks_.end() && std::ranges::all_of(ranks_, [&](const RankState& rank) {
        return rank.activity || (rank.is_blocked && rank.collectives > waiting->collectives);
      });
  if (!is_stuck) return {};
  return rank_usage_error(text(
      "Rank {} {}, while {} has gone on into a collective operation, so each waits for the other.",
      waiting - ranks_.begin(), *waiting->activity, describe_rank(laggards().front())));
}

Value RankMonitor::no_progress_error(double now, double rank_timeout,
                                     std::optional<double> trial_timeout) const {
  if (have_all_arrived()) return {};
  if (now - progressed_at_ >= kDeadlockSeconds) {
    if (Value error = deadlock_error(); !error.is_null()) return error;
  }
  const std::vector<std::size_t> behind = laggards();
  std::string what;
  if (behind.size() < ranks_.size() && now - progressed_at_ >= rank_timeout) {
    what = text("The other ranks waited {:g} s, the timeout_s of with_workers, for", rank_timeout);
  } else if (trial_timeout && now - released_at_ >= *trial_timeout) {
    what = text("The trial reported nothing for {:g} s, its trial_timeout_s, while it waited for",
                *trial_timeout);
  } else {
    return {};
  }
  std::vector<std::string> names;
  for (const std::size_t rank : behind) {
    if (names.size() < kMaxRanksNamed) names.push_back(describe_rank(rank));
  }
  return Value::Map{{"type", "TimeoutError"},
                    {"module", "builtins"},
                    {"message", text("{} {}. All ranks were killed.", what, join(names, ", "))}};
}

std::string RankMonitor::describe_laggard(std::size_t failed_rank) const {
  std::vector<std::size_t> behind = laggards();
  std::erase(behind, failed_rank);
  if (behind.empty() || ranks_[behind[0]].collectives >= ranks_[failed_rank].collectives) return {};
  return text("It was ahead of {}.", describe_rank(behind[0]));
}

}  // namespace waypost
