#pragma once

#include "driver/executor.h"

namespace waypost {

enum class Placing : std::uint8_t {
  kByController,  // The nodes are this search's own.
  kByProvider,    // Others share them, so each attempt asks the cluster's engine for its place.
};

// Runs trials on the nodes that the provider on the other end of that socket brings.
ExecutorSpec cluster_executor_spec(Descriptor provider, Placing placing);

}  // namespace waypost
