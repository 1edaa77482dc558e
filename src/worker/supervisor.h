#pragma once

#include <functional>
#include <string>

#include "base/value.h"

// The loop of a template process. It forks workers for the agent, reports how they end, and sees
// to it that no process of a trial outlives the trial, or the agent.
namespace waypost {

// Until supervise() takes over, the kernel kills this process if its parent dies.
void die_with_parent();

// Announces the template, then serves. `fork_process` is fork(), with whatever the language's
// runtime needs around it. `spawn_reason` says why workers will exec a new program, if they will.
// Returns only in a new worker, with its environment variables. The worker has its own process
// group, and its channel, standard output and standard error in place.
Value supervise(const std::function<int()>& fork_process, const std::string& spawn_reason);

}  // namespace waypost
