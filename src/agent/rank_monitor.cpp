#include "agent/rank_monitor.h"

#include <algorithm>

#include "base/text.h"

namespace waypost {
namespace {

// Long enough for every rank's pulse to be up to date.
constexpr double kDeadlockSeconds = 5;
constexpr std::size_t kRanksNamed = 8;

constexpr std::string_view kSameCalls =
    "Every rank must call tune.track, tune.steps and tune.report alike and equally often; only "
    "rank 0's metrics count.";

// A retry would only repeat it.
Value misuse(const std::string& message) {
  return Value::Map{{"type", "UsageError"},
                    {"module", "waypost"},
                    {"message", text("{} {}", message, kSameCalls)},
                    {"repeats", true}};
}

}  // namespace

void RankMonitor::on_pulse(std::size_t rank, const Value& pulse, double now) {
  Rank& own = ranks_.at(rank);
  const std::size_t count = pulse.at("collectives").count();
  if (std::exchange(own.collectives, count) != count) moved_at_ = now;
  own.is_blocked = pulse["blocked"].is_true();
  own.at = pulse.at("at").string();
}

void RankMonitor::on_arrived(std::size_t rank, std::string doing, double now) {
  ranks_.at(rank).doing = std::move(doing);
  moved_at_ = now;
}

void RankMonitor::on_released(double now) {
  for (Rank& rank : ranks_) rank.doing.reset();
  moved_at_ = released_at_ = now;
}

bool RankMonitor::have_all_arrived() const {
  return std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.doing.has_value(); });
}

Value RankMonitor::disagreement() const {
  std::optional<std::size_t> first;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!ranks_[rank].doing) continue;
    if (!first) first = rank;
    if (ranks_[rank].doing == ranks_[*first].doing) continue;
    return misuse(text("Rank {} {}, while rank {} {}.", rank, *ranks_[rank].doing, *first,
                       *ranks_[*first].doing));
  }
  return {};
}

// Of those that have not arrived, the ones that have joined the fewest collective operations.
std::vector<std::size_t> RankMonitor::laggards() const {
  std::size_t fewest = SIZE_MAX;
  for (const Rank& rank : ranks_) {
    if (!rank.doing) fewest = std::min(fewest, rank.collectives);
  }
  std::vector<std::size_t> behind;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!ranks_[rank].doing && ranks_[rank].collectives == fewest) behind.push_back(rank);
  }
  return behind;
}

std::string RankMonitor::place_of(std::size_t rank) const {
  return ranks_[rank].at.empty() ? text("rank {}", rank)
                                 : text("rank {} (at {})", rank, ranks_[rank].at);
}

// One rank waits for the others here, and they wait for it in a collective operation.
Value RankMonitor::deadlock() const {
  const auto waiting =
      std::ranges::find_if(ranks_, [](const Rank& rank) { return rank.doing.has_value(); });
  const bool is_stuck =
      waiting != ranks_.end() && std::ranges::all_of(ranks_, [&](const Rank& rank) {
        return rank.doing || (rank.is_blocked && rank.collectives > waiting->collectives);
      });
  if (!is_stuck) return {};
  return misuse(text(
      "Rank {} {}, while {} has gone on into a collective operation, so each waits for the other.",
      waiting - ranks_.begin(), *waiting->doing, place_of(laggards().front())));
}

Value RankMonitor::standstill(double now, double rank_timeout,
                              std::optional<double> trial_timeout) const {
  if (have_all_arrived()) return {};
  if (now - moved_at_ >= kDeadlockSeconds) {
    if (Value error = deadlock(); !error.is_null()) return error;
  }
  const std::vector<std::size_t> behind = laggards();
  std::string what;
  if (behind.size() < ranks_.size() && now - moved_at_ >= rank_timeout) {
    what = text("The other ranks waited {:g} s, the timeout_s of with_workers, for", rank_timeout);
  } else if (trial_timeout && now - released_at_ >= *trial_timeout) {
    what = text("The trial reported nothing for {:g} s, its trial_timeout_s, for want of",
                *trial_timeout);
  } else {
    return {};
  }
  std::vector<std::string> names;
  for (const std::size_t rank : behind) {
    if (names.size() < kRanksNamed) names.push_back(place_of(rank));
  }
  return Value::Map{{"type", "TimeoutError"},
                    {"module", "builtins"},
                    {"message", text("{} {}. All were killed.", what, join(names, ", "))}};
}

std::string RankMonitor::circumstances(std::size_t failed_rank) const {
  std::vector<std::size_t> behind = laggards();
  std::erase(behind, failed_rank);
  if (behind.empty() || ranks_[behind[0]].collectives >= ranks_[failed_rank].collectives) return {};
  return text("It was ahead of {}.", place_of(behind[0]));
}

}  // namespace waypost
