#pragma once

#include "agent/template_process.h"
#include "driver/executor.h"

namespace waypost {

// The resources that this process may use on its machine. The `declared` amounts replace the
// detected ones.
struct Machine {
  explicit Machine(const Value& declared);

  Resources capacity;
  // The device name for each index of a Grant. GPUs declared beyond the machine's own are fake.
  std::vector<std::string> gpus;
  bool is_granted = false;  // Slurm has granted the GPUs to this process's job.
};

// Describes an executor that runs trials on this machine, with the NodeAgent in this process.
ExecutorSpec local_executor_spec(const Machine& machine, TemplateProgram program);

}  // namespace waypost
