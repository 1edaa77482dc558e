#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// These functions describe the machine. The allowed_ ones return the tightest of the limits from
// CPU affinity, cgroups and Slurm.
namespace waypost {

// The locations of the kernel's files, which tests replace.
struct KernelPaths {
  std::string proc = "/proc";
  std::string cgroup = "/sys/fs/cgroup";
  std::string dev = "/dev";
  std::string kfd_nodes = "/sys/class/kfd/kfd/topology/nodes";
  std::string wsl_nvidia_smi = "/usr/lib/wsl/lib/nvidia-smi";
};

// Returns the directories of this process's cgroup and its ancestors, under cgroup v1 and v2. Each
// can hold a limit.
std::vector<std::string> cgroup_directories(const KernelPaths& paths, std::string_view controller);

std::size_t allowed_cpus(const KernelPaths& paths = {});
std::uint64_t allowed_memory_bytes(const KernelPaths& paths = {});

std::string host_name();
// Returns the first IPv4 address that is not loopback. It sends no packet.
std::string host_address();
// Returns the name of the network interface that has this IPv4 address, or an empty string.
std::string interface_with(const std::string& address);

// Returns a whole file of /proc or /sys, trimmed, or an empty string if it cannot be read.
std::string read_kernel_file(const std::string& path);
// Returns an environment variable, without the spaces around it.
std::optional<std::string_view> text_of_variable(const char* name);

}  // namespace waypost
