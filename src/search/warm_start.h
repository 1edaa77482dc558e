#pragma once

#include "numeric/gaussian_process.h"
#include "search/learning_curves.h"

namespace waypost {

// What earlier searches say of this one's space. Only the order of each search's scores counts, so
// their scale does not matter. The cube must outlive it. It is immutable.
class WarmStart {
 public:
  // A blend of the earlier searches' models. The WarmStart must outlive it.
  class Guide {
   public:
    Guide(const WarmStart& source, std::vector<double> weights)
        : source_(source), weights_(std::move(weights)) {}

    void add_hints(std::span<GaussianProcess::Sample> samples) const;

   private:
    const WarmStart& source_;
    std::vector<double> weights_;
  };

  // This fits a model to each search, which takes some milliseconds.
  WarmStart(const Cube& cube, const std::vector<EarlierSearch>& searches);

  // Returns a few points that between them did well in all the searches, the best first.
  const std::vector<Cube::Point>& starting_points() const { return starting_points_; }
  // Weighs each search by how well it has ranked these trials.
  Guide guide_for(const std::vector<LearningCurve>& curves) const;

 private:
  void choose_starting_points(const std::vector<Cube::Point>& candidates);

  const Cube& cube_;
  std::vector<GaussianProcess> models_;
  std::vector<Cube::Point> starting_points_;
};

}  // namespace waypost
