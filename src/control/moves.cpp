#include "control/moves.h"

namespace waypost {

template <class Chosen>
bool Moves::fits_after(const Chosen& is_chosen, const Demand& last) const {
  ResourcePool pool = pool_;
  for (const auto& [trial, move] : moves_) {
    if (is_chosen(move) && move.held) pool.release(*move.held);
  }
  for (const auto& [trial, move] : moves_) {
    if (!is_chosen(move)) continue;
    if (!pool.fits(move.wanted)) return false;
    pool.acquire(move.wanted);
  }
  return pool.fits(last);
}

void Moves::wish(std::size_t trial, const Grant& held, Demand wanted) {
  if (wanted == held && !has_begun(trial)) {
    forget(trial);
    return;
  }
  Move& move = moves_[trial];
  move.held = held;
  move.wanted = std::move(wanted);
}

void Moves::trust(std::size_t trial) {
  if (const auto found = moves_.find(trial); found != moves_.end()) found->second.is_trusted = true;
}

bool Moves::begin(std::size_t trial) {
  const auto found = moves_.find(trial);
  if (found == moves_.end()) return false;
  Move& own = found->second;
  const auto is_chosen = [&](const Move& move) { return move.has_begun || &move == &own; };
  own.has_begun = own.has_begun || fits_after(is_chosen, {.ranks = 0});
  return own.has_begun;
}

bool Moves::has_begun(std::size_t trial) const {
  const auto found = moves_.find(trial);
  return found != moves_.end() && found->second.has_begun;
}

void Moves::on_worker_ended(std::size_t trial) {
  if (has_begun(trial)) {
    moves_.at(trial).held.reset();
  } else {
    forget(trial);
  }
}

std::vector<std::size_t> Moves::in_transit() const {
  std::vector<std::size_t> trials;
  for (const auto& [trial, move] : moves_) {
    if (!move.held) trials.push_back(trial);
  }
  return trials;
}

bool Moves::leaves_room_for(const Demand& other) const {
  if (!pool_.fits(other)) return false;
  return moves_.empty() ||
         fits_after([](const Move& move) { return move.is_trusted || move.has_begun; }, other);
}

}  // namespace waypost
