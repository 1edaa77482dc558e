#pragma once

#include "driver/executor.h"

namespace waypost {

enum class Placing : std::uint8_t {
  kByController,  // The search has the nodes to itself, so its controller places the trials.
  kByProvider,    // The nodes are shared, so each attempt asks the provider for a reservation.
};

// Describes an executor that runs trials on a cluster. `provider` is the socket to the provider,
// which supplies the nodes.
ExecutorSpec cluster_executor_spec(Descriptor provider, Placing placing);

}  // namespace waypost
