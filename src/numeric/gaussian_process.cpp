#include "numeric/gaussian_process.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace waypost {
namespace {

double dot(const std::vector<double>& a, const std::vector<double>& b, std::size_t count) {
  return std::inner_product(a.begin(), a.begin() + static_cast<std::ptrdiff_t>(count), b.begin(),
                            0.0);
}

void standardise(std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  for (double& value : values) value -= mean;
  const double spread = std::sqrt(dot(values, values, values.size()) / count);
  for (double& value : values) value = spread > 0 && std::isfinite(spread) ? value / spread : 0;
}

}  // namespace

double GaussianProcess::Kernel::operator()(const Point& a, const Point& b) const {
  double squared = 0;
  for (std::size_t i = 0; i < a.place.size(); ++i) {
    squared += (a.place[i] - b.place[i]) * (a.place[i] - b.place[i]);
  }
  return std::exp(-squared / (2 * length * length) - forgetting * std::abs(a.time - b.time));
}

GaussianProcess::Triangle GaussianProcess::factorise(const std::vector<Point>& points,
                                                     const Kernel& kernel) {
  Triangle lower;
  for (const Point& point : points) {
    std::vector<double> row(lower.size());
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = kernel(point, points[i]);
    row = solve(lower, std::move(row));
    row.push_back(std::sqrt(std::max(kernel.noise, 1 + kernel.noise - dot(row, row, row.size()))));
    lower.push_back(std::move(row));
  }
  return lower;
}

std::vector<double> GaussianProcess::solve(const Triangle& lower, std::vector<double> right) {
  for (std::size_t i = 0; i < right.size(); ++i) {
    right[i] = (right[i] - dot(lower[i], right, i)) / lower[i][i];
  }
  return right;
}

GaussianProcess::GaussianProcess(std::vector<Point> points, std::vector<double> values,
                                 const std::vector<Point>& pending)
    : points_(std::move(points)) {
  standardise(values);
  double best = -std::numeric_limits<double>::infinity();
  for (const double length : {0.15, 0.4, 1.0}) {
    for (const double forgetting : {0.005, 0.05, 0.3}) {
      for (const double noise : {0.02, 0.3}) {
        const Kernel kernel{length, forgetting, noise};
        const Triangle lower = factorise(points_, kernel);
        const std::vector<double> whitened = solve(lower, values);
        double likelihood = -dot(whitened, whitened, whitened.size()) / 2;
        for (const std::vector<double>& row : lower) likelihood -= std::log(row.back());
        if (likelihood <= best) continue;
        best = likelihood;
        kernel_ = kernel;
        whitened_ = whitened;
      }
    }
  }
  points_.insert(points_.end(), pending.begin(), pending.end());
  lower_ = factorise(points_, kernel_);
}

GaussianProcess::Estimate GaussianProcess::at(const Point& point) const {
  std::vector<double> covariance(points_.size());
  for (std::size_t i = 0; i < points_.size(); ++i) covariance[i] = kernel_(point, points_[i]);
  covariance = solve(lower_, std::move(covariance));
  return {dot(covariance, whitened_, whitened_.size()),
          std::sqrt(std::max(0.0, 1 - dot(covariance, covariance, covariance.size())))};
}

}  // namespace waypost
