#pragma once

#include <string>
#include <vector>

#include "base/value.h"
#include "os/machine.h"

// Finds this machine's GPUs without loading a driver, which would make the process unsafe to fork.
namespace waypost {

enum class GpuVendor : std::uint8_t { kNvidia, kAmd };

// Returns kNvidia unless the machine has AMD's GPUs alone. Many processors have one of AMD's built
// in, beside the card that is meant for training.
GpuVendor gpu_vendor(const KernelPaths& paths = {});

// Returns one name for each GPU that this process may use, in the form that `gpu_variables` takes.
std::vector<std::string> allowed_gpus(const KernelPaths& paths = {});

// Returns the environment variables that show a process only `devices`, which is a list of names
// separated by commas, and may be empty.
Value::Map gpu_variables(GpuVendor vendor, const std::string& devices);

}  // namespace waypost
