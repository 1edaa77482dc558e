#pragma once

#include <utility>

#include "bindings.h"
#include "buckets.h"

namespace waypost::python {

// A reader that follows an experiment, together with the directory that it reads. It owns both.
// Python must let only one thread at a time use it, since a refresh releases the GIL.
template <class Reader>
class Follower {
 public:
  explicit Follower(nb::handle path) : directory_(experiment_at(path)), reader_(directory_) {}

  auto refresh() {
    // Someone is watching, so an outage of the bucket is reported within seconds.
    if (std::exchange(has_read_, true) && directory_.bucket() != nullptr) {
      directory_.bucket()->cancel_retries();
    }
    return without_gil([this] { return reader_.refresh(); });
  }
  const Reader& reader() const { return reader_; }

 private:
  const ExperimentDirectory directory_;
  Reader reader_;
  bool has_read_ = false;
};

}  // namespace waypost::python
