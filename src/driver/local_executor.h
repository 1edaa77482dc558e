#pragma once

#include "agent/template_process.h"
#include "driver/executor.h"

namespace waypost {

// What this process may use of its machine, where `declared` amounts replace those that it finds.
struct Machine {
  explicit Machine(const Value& declared);

  Resources capacity;
  // The device name for each index of a Grant. More GPUs than the machine has are fake ones.
  std::vector<std::string> gpus;
};

// Runs trials on this machine, with the node agent in this process.
ExecutorSpec local_executor_spec(const Machine& machine, TemplateProgram program);

}  // namespace waypost
