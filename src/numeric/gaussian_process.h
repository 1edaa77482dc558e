#pragma once

#include <vector>

namespace waypost {

// Gaussian process regression on a function that drifts: two points correlate if they are near in
// both space and time. See Bogunovic et al., "Time-Varying Gaussian Process Bandit Optimization",
// AISTATS 2016. It owns copies of its points and never changes, so it is thread-safe.
class GaussianProcess {
 public:
  struct Point {
    double time = 0;
    std::vector<double> place;  // Each coordinate should be on a scale of about 1.
  };
  struct Estimate {
    double mean = 0;
    double deviation = 0;
  };

  // Standardises the values, and picks the kernel under which they are likeliest. `pending` holds
  // the points that are still being evaluated: they lower the deviation around them, and leave the
  // mean unchanged.
  GaussianProcess(std::vector<Point> points, std::vector<double> values,
                  const std::vector<Point>& pending);

  Estimate at(const Point& point) const;

 private:
  struct Kernel {
    double length = 1;
    double forgetting = 0;  // The decay of the correlation per unit of time.
    double noise = 0;

    double operator()(const Point& a, const Point& b) const;
  };
  using Triangle = std::vector<std::vector<double>>;

  static Triangle factorise(const std::vector<Point>& points, const Kernel& kernel);
  static std::vector<double> solve(const Triangle& lower, std::vector<double> right);

  std::vector<Point> points_;
  Kernel kernel_;
  Triangle lower_;                // The Cholesky factor, with the pending points last.
  std::vector<double> whitened_;  // The values, solved against the Cholesky factor.
};

}  // namespace waypost
