#include "state/experiment_state.h"

#include <algorithm>

#include "base/fail.h"
#include "base/overloaded.h"
#include "base/paths.h"

namespace waypost {

const Trial& ExperimentState::trial(std::size_t index) const {
  if (index >= trials_.size()) {
    fail(ErrorKind::kDamaged,
         "The journal contradicts itself: there is no trial {}. Run `waypost repair` on it.",
         index);
  }
  return trials_[index];
}

std::pair<const Trial*, const TrialCheckpoint*> ExperimentState::latest_state(
    const Trial& owner, std::size_t generation) const {
  const auto own = std::find_if(
      owner.checkpoints.rbegin(), owner.checkpoints.rend(),
      [&](const auto& each) { return each.committed() && each.generation == generation; });
  if (own != owner.checkpoints.rend()) return {&owner, &*own};
  const Generation& wanted = owner.generations.at(generation);
  if (!wanted.origin || wanted.has_saved) return {};
  const Trial& donor = trial(wanted.origin->trial);
  return {&donor, donor.find_checkpoint(wanted.origin->checkpoint.id)};
}

const Value& ExperimentState::space() const {
  return amendments_.space.is_null() ? settings_.space : amendments_.space;
}

const Value* ExperimentState::answer_to(const std::string& command_id) const {
  const auto found = answers_.find(command_id);
  return found != answers_.end() ? &found->second : nullptr;
}

// Every change to a trial goes through here, which keeps the indexes over all trials up to date.
template <class Change>
void ExperimentState::change_trial(std::size_t index, const Change& change) {
  auto& changed = const_cast<Trial&>(trial(index));
  const auto needed_donor = [&] {
    const bool borrows =
        !changed.generations.empty() && changed.origin() &&
        (changed.status != TrialStatus::kTerminated || !changed.generations.back().has_saved);
    return borrows ? &trials_[changed.origin()->trial] : nullptr;
  };
  const TrialStatus before = changed.status;
  Trial* const earlier_donor = needed_donor();
  const std::size_t other_results = results_ - changed.history.size();
  change(changed);
  results_ = other_results + changed.history.size();
  if (Trial* const now = needed_donor(); now != earlier_donor) {
    if (earlier_donor != nullptr) earlier_donor->borrowers.erase(index);
    if (now != nullptr) now->borrowers.insert(index);
  }
  if (changed.status == before) return;
  --counts_[static_cast<std::size_t>(before)];
  ++counts_[static_cast<std::size_t>(changed.status)];
  if (before == TrialStatus::kPending) pending_.erase(index);
  if (changed.status == TrialStatus::kPending) pending_.insert(index);
  if (changed.ended()) recent_endings_.push_back(index);
}

void ExperimentState::skip_results(std::size_t index, std::span<const double> seconds) {
  change_trial(index, [&](Trial& each) { each.skip_results(seconds); });
}

void ExperimentState::end_session() {
  for (std::size_t index = 0; index < trials_.size(); ++index) {
    change_trial(index, [](Trial& each) { each.interrupt(); });
  }
  earlier_seconds_ += std::max(0.0, last_heard_at_ - opened_at_);
  opened_at_ = last_heard_at_;
}

std::size_t ExperimentState::index_of(const Host& host) {
  const auto index = static_cast<std::size_t>(std::ranges::find(hosts_, host) - hosts_.begin());
  if (index == hosts_.size()) hosts_.push_back(host);
  return index;
}

std::string ExperimentState::trial_id(std::size_t index) const {
  if (!settings_.id_prefix.empty()) return text("{}_{:05}", settings_.id_prefix, index);
  const std::uint64_t seed = settings_.id_seed.value_or(settings_.seed);
  return text("{:05x}_{:05}", Random(seed).fork("trial id").below(0x100000), index);
}

void ExperimentState::add_trial(std::size_t index) {
  if (index != trials_.size() || !opened()) {
    fail(ErrorKind::kDamaged,
         "The journal contradicts itself: trial {} is out of order. Run `waypost repair` on it.",
         index);
  }
  const std::string id = trial_id(index);
  trials_.push_back({index, id, text("{}_{}", settings_.trainable, id), id});
  ++counts_[static_cast<std::size_t>(TrialStatus::kPending)];
  pending_.insert(index);
}

void ExperimentState::create(const fact::Created& created) {
  add_trial(created.trial);
  Trial& made = trials_.back();
  made.begin_generation(created.config, std::nullopt);
  ++sampled_;
  if (!created.name.is_null()) made.name = created.name.string();
  if (created.directory.is_null()) return;
  made.directory = created.directory.string();
  if (!is_plain_name(made.directory)) {
    fail(ErrorKind::kDamaged, "The journal puts trial {} outside the experiment.", made.id);
  }
  directories_.insert(made.directory);
}

void ExperimentState::clone(const fact::Cloned& cloned) {
  std::optional<Origin> origin;
  if (cloned.donor) {
    const Trial& donor = trial(*cloned.donor);
    const TrialCheckpoint& source = donor.checkpoint(cloned.checkpoint.value_or(SIZE_MAX));
    origin = {donor.index, source, donor.totals_at(source.generation, source.iteration)};
    origin->checkpoint.footprint = {};
    origin->totals.metrics = {};
  }
  if (cloned.trial >= trials_.size()) add_trial(cloned.trial);
  change_trial(cloned.trial, [&](Trial& each) {
    each.begin_generation(cloned.config, origin);
    each.generations.back().seed_of = cloned.seed_of;
  });
}

void ExperimentState::amend(const fact::Amended& amended) {
  if (amended.num_samples) amendments_.num_samples = amended.num_samples;
  if (!amended.space.is_null()) amendments_.space = amended.space;
  if (!amended.admitting.is_null()) amendments_.admitting = amended.admitting;
}

void ExperimentState::apply(const Fact& fact) {
  std::visit(
      Overloaded{[this](const fact::Opened& opened) {
                   settings_ = Settings::parse(opened.settings);
                   driver_host_ = index_of({opened.host, opened.address});
                   end_session();
                   opened_at_ = last_heard_at_ = opened.time;
                   recent_endings_.clear();
                 },
                 [this](const fact::Closed& closed) {
                   last_heard_at_ = std::max(last_heard_at_, closed.time);
                   end_session();
                 },
                 [this](const fact::Created& created) { create(created); },
                 [this](const fact::Started& started) {
                   change_trial(started.trial,
                                [&](Trial& each) { each.apply(started, driver_host_); });
                 },
                 [this](const fact::Placed& placed) {
                   change_trial(placed.trial, [&](Trial& each) {
                     each.attempt.host = index_of({placed.host, placed.address});
                   });
                 },
                 [this](const fact::Cloned& cloned) { clone(cloned); },
                 [this](const fact::Amended& amended) { amend(amended); },
                 [this](const fact::Commanded& command) { answers_[command.id] = command.answer; },
                 [](const fact::Advanced&) {},
                 [this](const auto& other) {
                   if constexpr (requires { other.time; }) last_heard_at_ = other.time;
                   change_trial(other.trial, [&](Trial& each) { each.apply(other); });
                 }},
      fact);
}

std::optional<HistoryChange> history_change(const ExperimentState& state, const Fact& fact) {
  return std::visit(
      [&]<class F>(const F& any) -> std::optional<HistoryChange> {
        if constexpr (requires { any.trial; }) {
          const std::size_t new_rows = std::is_same_v<F, fact::Reported> ? 1 : 0;
          return HistoryChange{any.trial, state.trial(any.trial).current_rows() - new_rows};
        } else {
          return std::nullopt;
        }
      },
      fact);
}

}  // namespace waypost
