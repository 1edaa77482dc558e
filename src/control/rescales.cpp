#include "control/rescales.h"

namespace waypost {

template <class Chosen>
bool Rescales::fits_after(const Chosen& is_chosen, const Demand& last) const {
  ResourcePool pool = pool_;
  for (const auto& [trial, move] : rescales_) {
    if (is_chosen(move) && move.held) pool.release(*move.held);
  }
  for (const auto& [trial, move] : rescales_) {
    if (!is_chosen(move)) continue;
    if (!pool.fits(move.wanted)) return false;
    pool.acquire(move.wanted);
  }
  return pool.fits(last);
}

void Rescales::request(std::size_t trial, const Grant& held, Demand wanted) {
  if (wanted == held && !has_begun(trial)) {
    forget(trial);
    return;
  }
  Move& move = rescales_[trial];
  move.held = held;
  move.wanted = std::move(wanted);
}

void Rescales::confirm(std::size_t trial) {
  if (const auto found = rescales_.find(trial); found != rescales_.end())
    found->second.is_confirmed = true;
}

bool Rescales::begin(std::size_t trial) {
  const auto found = rescales_.find(trial);
  if (found == rescales_.end()) return false;
  Move& own = found->second;
  const auto is_chosen = [&](const Move& move) { return move.has_begun || &move == &own; };
  own.has_begun = own.has_begun || fits_after(is_chosen, {.ranks = 0});
  return own.has_begun;
}

bool Rescales::has_begun(std::size_t trial) const {
  const auto found = rescales_.find(trial);
  return found != rescales_.end() && found->second.has_begun;
}

void Rescales::on_worker_ended(std::size_t trial) {
  if (has_begun(trial)) {
    rescales_.at(trial).held.reset();
  } else {
    forget(trial);
  }
}

std::vector<std::size_t> Rescales::in_transit() const {
  std::vector<std::size_t> trials;
  for (const auto& [trial, move] : rescales_) {
    if (!move.held) trials.push_back(trial);
  }
  return trials;
}

bool Rescales::leaves_capacity_for(const Demand& other) const {
  if (!pool_.fits(other)) return false;
  return rescales_.empty() ||
         fits_after([](const Move& move) { return move.is_confirmed || move.has_begun; }, other);
}

}  // namespace waypost
