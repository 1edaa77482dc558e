#pragma once

#include "control/controller.h"
#include "experiment/experiment_directory.h"

// Commands from other processes, a file each. See docs/formats.md.
namespace waypost {

// Has the controller obey whatever has arrived. `make_durable` must put its facts on disk; only
// then are the senders answered.
void serve_inbox(const ExperimentDirectory& directory, Controller& controller, Now now,
                 const std::function<void()>& make_durable);

// Returns the command's answer, or throws the refusal. With no live controller, this process owns
// the experiment for a moment and obeys the command itself. `on_wait` is as for a claim, except
// that the reason may be empty.
Value send_command(const ExperimentDirectory& directory, const Value& command,
                   const std::function<void(const std::string& reason)>& on_wait);

}  // namespace waypost
