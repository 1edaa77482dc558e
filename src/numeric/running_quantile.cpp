#include "numeric/running_quantile.h"

#include <cmath>

namespace waypost {

double RunningQuantile::position() const {
  return fraction_ * static_cast<double>(lower_.size() + upper_.size() - 1);
}

void RunningQuantile::add(double value) {
  lower_.push(value);
  upper_.push(lower_.top());
  lower_.pop();
  if (lower_.size() <= static_cast<std::size_t>(position())) {
    lower_.push(upper_.top());
    upper_.pop();
  }
}

std::optional<double> RunningQuantile::value() const {
  if (lower_.empty()) return std::nullopt;
  const double between = position() - std::floor(position());
  if (between == 0 || std::isinf(lower_.top())) return lower_.top();
  if (std::isinf(upper_.top())) return upper_.top();
  return std::lerp(lower_.top(), upper_.top(), between);
}

}  // namespace waypost
