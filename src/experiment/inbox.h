#pragma once

#include "control/controller.h"
#include "experiment/experiment_directory.h"

// The inbox holds commands from other processes, one in each file. See docs/formats.md.
namespace waypost {

// Has the controller apply the commands that have arrived. `make_durable` must put its facts on
// disk; only then are the senders answered.
void serve_inbox(const ExperimentDirectory& directory, Controller& controller, Now now,
                 const std::function<void()>& make_durable);

// Returns whether a command on a disk waits for its answer.
bool has_commands(const ExperimentDirectory& directory);

// Returns the command's answer, or throws the refusal. With no live controller, this process owns
// the experiment for a moment and applies the command itself. `on_wait` is as for a claim, except
// that the reason may be empty, and that it also gets the notices of a recovery.
Value send_command(const ExperimentDirectory& experiment, const Value& command,
                   const std::function<void(const std::string& reason)>& on_wait);

}  // namespace waypost
