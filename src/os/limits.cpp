#include "os/limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/text.h"

namespace waypost {
namespace {

// Every piece of advice has these words.
constexpr std::string_view kRaiseIt = "Raise the limit";

struct DescriptorLimitState {
  std::mutex mutex;
  std::size_t raisers = 0;
  rlim_t users_limit = 0;
};

DescriptorLimitState& descriptor_limit_state() {
  static DescriptorLimitState state;
  return state;
}

rlimit limit_on(int resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return limit;
}

bool mentions(std::string_view failure, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) {
    return failure.find(phrase) != std::string_view::npos;
  });
}

std::string descriptor_advice() {
  const rlimit limit = limit_on(RLIMIT_NOFILE);
  return text("A process may have {} files open (ulimit -n). {}, {}.", limit.rlim_cur, kRaiseIt,
              limit.rlim_cur == limit.rlim_max
                  ? "which is also the hard one, or lower max_concurrent_trials"
                  : "or keep fewer files open");
}

std::vector<std::string> process_limits(const KernelPaths& paths) {
  std::vector<std::string> limits;
  for (const std::string& group : cgroup_directories(paths, "pids")) {
    if (const auto most = parse_integer(read_kernel_file(group + "/pids.max"))) {
      limits.push_back(text("{} processes and threads in the cgroup ({}/pids.max)", *most, group));
    }
  }
  if (const rlim_t most = limit_on(RLIMIT_NPROC).rlim_cur; most != RLIM_INFINITY) {
    limits.push_back(text("{} processes and threads for the user (ulimit -u)", most));
  }
  return limits;
}

std::vector<std::string> memory_limits() {
  std::vector<std::string> limits;
  for (const auto& [resource, what] : {std::pair(RLIMIT_AS, "address space (ulimit -v)"),
                                       std::pair(RLIMIT_DATA, "data (ulimit -d)")}) {
    if (const rlim_t most = limit_on(resource).rlim_cur; most != RLIM_INFINITY) {
      limits.push_back(text("{} of {}", readable_bytes(static_cast<double>(most)), what));
    }
  }
  return limits;
}

// A lock or a socket is "temporarily unavailable" too, so the text must say what was being started.
bool is_failed_start(std::string_view failure) {
  return mentions(failure, {"can't start new thread", "pthread_create", "Thread creation failed",
                            "failed to spawn thread"}) ||
         (mentions(failure, {"Resource temporarily unavailable"}) &&
          mentions(failure, {"fork", "spawn", "Cannot start", "Cannot run", "not be started"}));
}

bool is_failed_allocation(std::string_view failure) {
  return !is_out_of_gpu_memory(failure) &&
         mentions(failure, {"MemoryError", "allocate memory", "bad_alloc", "failed to map segment",
                            "emory allocation", "out of memory while",
                            "error return without exception set"});
}

}  // namespace

RaisedDescriptorLimit::RaisedDescriptorLimit() {
  DescriptorLimitState& state = descriptor_limit_state();
  const std::scoped_lock lock(state.mutex);
  if (state.raisers++ > 0) return;
  rlimit limit = limit_on(RLIMIT_NOFILE);
  state.users_limit = std::exchange(limit.rlim_cur, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

RaisedDescriptorLimit::~RaisedDescriptorLimit() {
  DescriptorLimitState& state = descriptor_limit_state();
  const std::scoped_lock lock(state.mutex);
  rlimit limit = limit_on(RLIMIT_NOFILE);
  // If the user's code has set another limit meanwhile, that one stays.
  if (--state.raisers > 0 || limit.rlim_cur != limit.rlim_max) return;
  limit.rlim_cur = std::min(state.users_limit, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

std::uint64_t users_descriptor_limit() {
  DescriptorLimitState& state = descriptor_limit_state();
  const std::scoped_lock lock(state.mutex);
  return state.raisers > 0 ? state.users_limit : limit_on(RLIMIT_NOFILE).rlim_cur;
}

bool is_out_of_gpu_memory(std::string_view failure) {
  return mentions(
      failure, {"CUDA out of memory", "HIP out of memory", "CUDA error: out of memory",
                "HIP error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation",
                "hipErrorOutOfMemory", "BLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED",
                "Cuda failure 2 'out of memory'",     // NCCL
                "Cuda failure 'out of memory'",       // NCCL
                "RESOURCE_EXHAUSTED: Out of memory",  // JAX
                "by allocator GPU_",                  // TensorFlow
                "Out of memory allocating"});         // CuPy
}

std::string limit_advice(std::string_view failure, const KernelPaths& paths) {
  if (mentions(failure, {kRaiseIt, "Too many open files in system"})) return {};
  if (mentions(failure, {"Too many open files"})) return descriptor_advice();
  if (is_failed_start(failure)) {
    std::vector<std::string> limits = process_limits(paths);
    // A thread's stack counts against these.
    for (std::string& limit : memory_limits()) limits.push_back(std::move(limit));
    if (limits.empty()) return {};
    return text("The system allows {}. {}, or lower max_concurrent_trials.", join(limits, ", and "),
                kRaiseIt);
  }
  const std::vector<std::string> limits = memory_limits();
  if (limits.empty() || !is_failed_allocation(failure)) return {};
  return text("A process may have {}. {}, or use less memory.", join(limits, ", and "), kRaiseIt);
}

Error with_limit_advice(const Error& error) {
  const std::string advice = limit_advice(error.what());
  if (advice.empty()) return error;
  return {error.kind(), text("{} {}", error.what(), advice), error.system_code()};
}

MemoryKillWatch::MemoryKillWatch(KernelPaths paths)
    : paths_(std::move(paths)), explained_kills_(count_kills()) {}

// Reads the innermost cgroup that counts, since an outer one also counts other jobs' processes.
std::int64_t MemoryKillWatch::count_kills() const {
  constexpr std::string_view kField = "oom_kill ";
  for (const std::string& group : cgroup_directories(paths_, "memory")) {
    for (const char* file : {"/memory.events", "/memory.oom_control"}) {
      const std::string counts = read_kernel_file(group + file);
      for (const std::string_view line : split(counts, '\n')) {
        if (line.starts_with(kField)) return parse_integer(line.substr(kField.size())).value_or(0);
      }
    }
  }
  return 0;
}

std::string MemoryKillWatch::advice(std::string_view failure) {
  const bool is_about_a_kill =
      mentions(failure, {"SIGKILL", "Killed", "signal 9", "code 137", "parent process was killed",
                         "terminated abruptly", "exited unexpectedly"});
  if (!is_about_a_kill || count_kills() <= explained_kills_) return {};
  ++explained_kills_;
  return text(
      "The kernel killed a process for lack of memory, of which this job has {} (the cgroup's "
      "memory.max, or the whole machine). {}, or lower max_concurrent_trials.",
      readable_bytes(static_cast<double>(allowed_memory_bytes(paths_))), kRaiseIt);
}

}  // namespace waypost
