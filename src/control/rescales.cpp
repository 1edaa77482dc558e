#include "control/rescales.h"

namespace waypost {

template <class Chosen>
bool Rescales::fits_after(const Chosen& is_chosen, const Demand& last) const {
  ResourcePool pool = pool_;
  for (const auto& [trial, each] : requests_) {
    if (is_chosen(each) && each.held) pool.release(*each.held);
  }
  for (const auto& [trial, each] : requests_) {
    if (!is_chosen(each)) continue;
    if (!pool.fits(each.wanted)) return false;
    pool.acquire(each.wanted);
  }
  return pool.fits(last);
}

void Rescales::request(std::size_t trial, const Grant& held, Demand wanted) {
  if (wanted == held && !has_begun(trial)) {
    forget(trial);
    return;
  }
  Request& entry = requests_[trial];
  entry.held = held;
  entry.wanted = std::move(wanted);
}

void Rescales::confirm(std::size_t trial) {
  if (const auto found = requests_.find(trial); found != requests_.end())
    found->second.is_confirmed = true;
}

bool Rescales::begin(std::size_t trial) {
  const auto found = requests_.find(trial);
  if (found == requests_.end()) return false;
  Request& own = found->second;
  const auto is_chosen = [&](const Request& each) { return each.has_begun || &each == &own; };
  own.has_begun = own.has_begun || fits_after(is_chosen, {.ranks = 0});
  return own.has_begun;
}

bool Rescales::has_begun(std::size_t trial) const {
  const auto found = requests_.find(trial);
  return found != requests_.end() && found->second.has_begun;
}

void Rescales::on_worker_ended(std::size_t trial) {
  if (has_begun(trial)) {
    requests_.at(trial).held.reset();
  } else {
    forget(trial);
  }
}

std::vector<std::size_t> Rescales::in_transit() const {
  std::vector<std::size_t> trials;
  for (const auto& [trial, each] : requests_) {
    if (!each.held) trials.push_back(trial);
  }
  return trials;
}

bool Rescales::leaves_capacity_for(const Demand& other) const {
  if (!pool_.fits(other)) return false;
  return requests_.empty() ||
         fits_after([](const Request& each) { return each.is_confirmed || each.has_begun; }, other);
}

}  // namespace waypost
