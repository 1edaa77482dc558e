#pragma once

#include "run/executor.h"
#include "run/template_process.h"

namespace waypost {

// What this process may use of its machine, where `declared` amounts replace those that it finds.
struct Machine {
  explicit Machine(const Value& declared);

  Resources capacity;
  // The device name for each index of a Grant. More GPUs than the machine has are fake ones.
  std::vector<std::string> gpus;
};

// Runs trials on this machine, with the node agent in this process.
Venue local_venue(const Machine& machine, TemplateProgram program);

}  // namespace waypost
