#pragma once

#include <cstdint>
#include <string>

#include "os/machine.h"
#include "waypost/error.h"

// The limits that ulimit and cgroups put on a process: raising one, and naming the one that struck.
namespace waypost {

// Raises this process's soft limit on descriptors to the hard one, for as long as any instance
// exists. Any thread may create or destroy one.
class RaisedDescriptorLimit {
 public:
  RaisedDescriptorLimit();
  ~RaisedDescriptorLimit();
  RaisedDescriptorLimit(const RaisedDescriptorLimit&) = delete;
  RaisedDescriptorLimit& operator=(const RaisedDescriptorLimit&) = delete;
};

// Returns the soft limit on descriptors as the user set it.
std::uint64_t users_descriptor_limit();

// If the text of a failure shows that it may have met one of this process's limits, returns
// sentences that name the limit and the next step. It is otherwise empty, and also if the text has
// those sentences already.
std::string limit_advice(std::string_view failure, const KernelPaths& paths = {});
// Returns the error, with `limit_advice` added to its message.
Error with_limit_advice(const Error& error);

// Returns whether the text of a failure says that a GPU's memory ran out, in the words of CUDA,
// ROCm or a library on top of them.
bool is_out_of_gpu_memory(std::string_view failure);

// Notices when the kernel kills a process because this process's cgroup is out of memory. It is not
// thread-safe.
class MemoryKillWatch {
 public:
  explicit MemoryKillWatch(KernelPaths paths = {});

  // Returns sentences that name the limit and the next step, if the failure is about a killed
  // process and a kill is still unaccounted for. It is otherwise empty.
  std::string advice(std::string_view failure);

 private:
  std::int64_t count_kills() const;

  KernelPaths paths_;
  std::int64_t explained_kills_;
};

}  // namespace waypost
