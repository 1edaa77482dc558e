#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What this process may use of the machine: the least of affinity, cgroup and Slurm.
namespace waypost {

// The arguments name the kernel's files, so that tests can stand in for it.
struct KernelPaths {
  std::string proc = "/proc";
  std::string cgroup = "/sys/fs/cgroup";
  std::string dev = "/dev";
};

std::size_t allowed_cpus(const KernelPaths& paths = {});
std::uint64_t allowed_memory_bytes(const KernelPaths& paths = {});
// The names to put in CUDA_VISIBLE_DEVICES, one per GPU.
std::vector<std::string> allowed_gpus(const KernelPaths& paths = {});

std::string host_name();
// The first IPv4 address that is not loopback, found without sending a packet.
std::string host_address();

// A whole file of /proc or /sys, trimmed. Empty if it cannot be read.
std::string read_kernel_file(const std::string& path);

}  // namespace waypost
