#include "search/front_gain.h"

#include <algorithm>
#include <cmath>

#include "search/acquisition.h"

namespace waypost {
namespace {

// A front is thinned until it is within both limits, which bounds a decision's time.
constexpr std::size_t kMaxFrontPoints = 256;
constexpr std::size_t kMaxBoxes = 4096;
// Volume is counted from a reference point, which lies below the front by this share of its extent,
// and by this many of the model's deviations. It also lies below the typical trial: otherwise a
// short front would never be worth extending. These were chosen on the benchmark's tuning tasks.
constexpr double kBeyondFront = 0.2;
constexpr double kBeyondWorst = 0.3;
constexpr double kHighestReference = -0.7;

// Keeps an even spread, with both ends.
void thin_front(std::vector<Standing>& front, std::size_t count) {
  if (front.size() <= count) return;
  for (std::size_t i = 1; i < count; ++i) {
    std::swap(front[i], front[i * (front.size() - 1) / (count - 1)]);
  }
  front.resize(count);
}

double expected_excess(const GaussianProcess::Estimate& estimate, double level) {
  const double z = (estimate.mean - level) / estimate.deviation;
  if (z > 6) return estimate.mean - level;
  return z < -30 ? 0 : std::exp(log_expected_improvement(estimate, level));
}

}  // namespace

FrontGain::FrontGain(std::vector<Standing> front, std::span<const Warp* const> warps,
                     Reference reference) {
  thin_front(front, kMaxFrontPoints);
  place_levels(front, warps, reference);
  while (!cut_into_boxes(front)) thin_front(front, front.size() * 3 / 4);
}

void FrontGain::place_levels(const std::vector<Standing>& front, std::span<const Warp* const> warps,
                             Reference reference) {
  for (const Warp* warp : warps) {
    const std::size_t objective = levels_.size();
    auto& [scores, warped, slopes] = levels_.emplace_back();
    for (const Standing& each : front) scores.push_back(each.scores[objective]);
    const auto [worst, best] = std::ranges::minmax(scores);
    const double by_range = worst - kBeyondFront * (best - worst);
    scores.push_back(std::min(
        by_range, warp->inverse(std::min((*warp)(worst)-kBeyondWorst, kHighestReference))));
    if (reference == Reference::kWorstTrial)
      scores.back() = std::min(scores.back(), warp->inverse((*warp)(NAN)));
    std::ranges::sort(scores);
    scores.erase(std::ranges::unique(scores).begin(), scores.end());
    for (const double score : scores) warped.push_back((*warp)(score));

    constexpr double kStep = 0.1;
    const double unit = std::max(scores.back() - scores.front(), 1e-300);
    for (std::size_t i = 0; i < scores.size(); ++i) {
      const bool has_next = i + 1 < scores.size() && warped[i + 1] > warped[i];
      const double rise = (has_next ? scores[i + 1] : warp->inverse(warped[i] + kStep)) - scores[i];
      slopes.push_back(std::max(rise, 0.0) / unit / (has_next ? warped[i + 1] - warped[i] : kStep));
    }
    // A best value that many trials share is probably a limit, such as 0, which a model cannot
    // know.
    const auto ties = static_cast<double>(std::max<std::size_t>(warp->ties_with_best(), 1));
    if (warps.size() > 1) slopes.back() /= ties * ties * ties;
  }
}

// Each point takes a corner out of the boxes that it reaches. Returns false if there are too many.
bool FrontGain::cut_into_boxes(const std::vector<Standing>& front) {
  const std::size_t width = 2 * levels_.size();
  std::vector<std::uint16_t> open;
  for (const Levels& each : levels_)
    open.insert(open.end(), {0, static_cast<std::uint16_t>(each.scores.size())});
  boxes_.clear();
  std::vector<std::uint16_t> corner(levels_.size());
  for (const Standing& point : front) {
    for (std::size_t i = 0; i < corner.size(); ++i) {
      const std::vector<double>& scores = levels_[i].scores;
      corner[i] = static_cast<std::uint16_t>(std::ranges::lower_bound(scores, point.scores[i]) -
                                             scores.begin());
    }
    std::vector<std::uint16_t> still_open;
    for (std::size_t start = 0; start < open.size(); start += width) {
      const std::span box = std::span(open).subspan(start, width);
      bool is_reached = true;
      for (std::size_t i = 0; i < corner.size(); ++i)
        is_reached = is_reached && box[2 * i] < corner[i];
      if (!is_reached) still_open.insert(still_open.end(), box.begin(), box.end());
      for (std::size_t i = 0; is_reached && i < corner.size(); ++i) {
        if (box[2 * i + 1] <= corner[i]) continue;
        // Later points are worse by the first objective, so none reaches the part above this one.
        std::vector<std::uint16_t>& list = i == 0 ? boxes_ : still_open;
        list.insert(list.end(), box.begin(), box.end());
        list[list.size() - width + 2 * i] = corner[i];
        box[2 * i + 1] = corner[i];
      }
    }
    open = std::move(still_open);
    if (boxes_.size() + open.size() > kMaxBoxes * width) return false;
  }
  boxes_.insert(boxes_.end(), open.begin(), open.end());
  return true;
}

double FrontGain::sum_over_boxes(const std::vector<std::vector<double>>& above) const {
  double sum = 0;
  for (auto level = boxes_.begin(); level != boxes_.end();) {
    double product = 1;
    for (const std::vector<double>& measures : above) {
      product *= measures[level[0]] - measures[level[1]];
      level += 2;
    }
    sum += product;
  }
  return sum;
}

double FrontGain::log_expected(std::span<const GaussianProcess::Estimate> estimates) const {
  std::vector<std::vector<double>> above;
  for (const Levels& each : levels_) {
    const GaussianProcess::Estimate& estimate = estimates[above.size()];
    std::vector<double>& excesses = above.emplace_back(each.warped.size() + 1);
    double beyond = 0;
    for (std::size_t i = each.warped.size(); i-- > 0;) {
      const double own = std::max(expected_excess(estimate, each.warped[i]), beyond);
      excesses[i] = excesses[i + 1] + each.slopes[i] * (own - beyond);
      beyond = own;
    }
  }
  return std::log(std::max(sum_over_boxes(above), 1e-300));
}

double FrontGain::chance(std::span<const GaussianProcess::Estimate> estimates) const {
  std::vector<std::vector<double>> above;
  for (const Levels& each : levels_) {
    const GaussianProcess::Estimate& estimate = estimates[above.size()];
    std::vector<double>& chances = above.emplace_back();
    for (const double level : each.warped)
      chances.push_back(chance_of_improvement(estimate, level));
    chances.push_back(0);
  }
  return sum_over_boxes(above);
}

}  // namespace waypost
