#include "control/experiment_state.h"

#include "base/overloaded.h"

namespace waypost {

const Trial& ExperimentState::trial(std::size_t index) const {
  if (index >= trials_.size()) {
    fail(ErrorKind::kDamaged, "The journal contradicts itself: there is no trial {}.", index);
  }
  return trials_[index];
}

template <class Change>
void ExperimentState::change_trial(std::size_t index, const Change& change) {
  auto& changed = const_cast<Trial&>(trial(index));
  const TrialStatus before = changed.status;
  change(changed);
  --counts_[static_cast<std::size_t>(before)];
  ++counts_[static_cast<std::size_t>(changed.status)];
  if (changed.ended() && changed.status != before) recent_endings_.push_back(index);
}

void ExperimentState::interrupt_all() {
  for (std::size_t index = 0; index < trials_.size(); ++index) {
    change_trial(index, [](Trial& each) { each.interrupt(); });
  }
}

void ExperimentState::apply(const Fact& fact) {
  const auto create = [this](const fact::Created& created) {
    if (created.trial != trials_.size() || !opened()) {
      fail(ErrorKind::kDamaged, "The journal contradicts itself: trial {} is out of order.",
           created.trial);
    }
    const std::uint64_t prefix = settings_.random("trial id").below(0x100000);
    trials_.push_back({.index = created.trial,
                       .id = text("{:05x}_{:05}", prefix, created.trial),
                       .config = created.config});
    ++counts_[static_cast<std::size_t>(TrialStatus::kPending)];
  };
  std::visit(Overloaded{[this](const fact::Opened& opened) {
                          settings_ = Settings(opened.settings);
                          sessions_.push_back({opened.host, opened.address});
                          interrupt_all();
                          recent_endings_.clear();
                        },
                        [this](const fact::Closed&) { interrupt_all(); }, create,
                        [this](const fact::Started& started) {
                          change_trial(started.trial, [&](Trial& each) {
                            each.apply(started, sessions_.size() - 1);
                          });
                        },
                        [this](const auto& other) {
                          change_trial(other.trial, [&](Trial& each) { each.apply(other); });
                        }},
             fact);
}

}  // namespace waypost
