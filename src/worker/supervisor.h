#pragma once

#include <functional>
#include <string>

#include "base/value.h"

// The main loop of a template process. It forks workers for the agent and reports how they end. It
// also ensures that no process of a trial outlives the trial or the agent.
namespace waypost {

// Has the kernel kill this process if its parent dies, until supervise() takes over.
void die_with_parent();

// Tells the agent that the template is ready, and then serves its requests. `fork_process` is
// fork(), with whatever the language's runtime needs around it. `spawn_reason` says why workers
// will exec a new program, and is empty if they will not.
//
// It returns only in a new worker, and gives the environment variables for that worker. The worker
// has its own process group, and its channel, standard output and standard error are in place.
Value supervise(const std::function<int()>& fork_process, const std::string& spawn_reason);

}  // namespace waypost
