#include "os/machine.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>

#include "base/descriptor.h"
#include "base/text.h"
#include "fs/files.h"

namespace waypost {
namespace {

// Lowers `limit` to `candidate` if that is a positive number.
void tighten(std::int64_t& limit, std::optional<std::int64_t> candidate, std::int64_t unit = 1) {
  if (candidate && *candidate > 0 && *candidate <= limit / unit) limit = *candidate * unit;
}

std::optional<std::int64_t> variable(const char* name) {
  const auto value = text_of_variable(name);
  return value ? parse_integer(*value) : std::nullopt;
}

std::optional<std::int64_t> quota_cpus(std::string_view quota, std::string_view period) {
  const auto allowed = parse_integer(quota);
  const auto per = parse_integer(period);
  if (!allowed || !per || *allowed <= 0 || *per <= 0) return std::nullopt;
  return std::max<std::int64_t>(1, *allowed / *per);
}

// A batch script and an interactive shell have all of the job's share of their node. They have no
// step id, or one of the few that Slurm reserves.
bool is_task_of_slurm_step() {
  constexpr std::int64_t kFirstReservedStep = 0xFFFFFFF0;
  return variable("SLURM_STEP_ID").value_or(kFirstReservedStep) < kFirstReservedStep;
}

struct Interface {
  std::string name;
  std::string address;
};

std::vector<Interface> outward_interfaces() {
  std::vector<Interface> found;
  ifaddrs* interfaces = nullptr;
  if (::getifaddrs(&interfaces) != 0) return found;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if ((each->ifa_flags & IFF_LOOPBACK) != 0) continue;
    std::array<char, INET_ADDRSTRLEN> address{};
    const auto* inet = reinterpret_cast<const sockaddr_in*>(each->ifa_addr);
    ::inet_ntop(AF_INET, &inet->sin_addr, address.data(), address.size());
    found.push_back({each->ifa_name, address.data()});
  }
  ::freeifaddrs(interfaces);
  return found;
}

}  // namespace

std::vector<std::string> cgroup_directories(const KernelPaths& paths, std::string_view controller) {
  std::vector<std::string> directories;
  const std::string table = read_kernel_file(paths.proc + "/self/cgroup");
  for (const std::string_view line : split(table, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3 || !fields[2].starts_with('/')) continue;
    if (!fields[1].empty() && std::ranges::count(split(fields[1], ','), controller) == 0) continue;
    const std::string mount =
        fields[1].empty() ? paths.cgroup : join_path(paths.cgroup, controller);
    for (std::string group(fields[2]); group != "/"; group = parent_path(group)) {
      directories.push_back(mount + group);
    }
    directories.push_back(mount);
  }
  return directories;
}

std::optional<std::string_view> text_of_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional(trim(value)) : std::nullopt;
}

std::string read_kernel_file(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string contents;
  std::array<char, 4096> chunk{};
  for (ssize_t got = 0; (got = ::read(file.get(), chunk.data(), chunk.size())) > 0;) {
    contents.append(chunk.data(), static_cast<std::size_t>(got));
  }
  return std::string(trim(contents));
}

std::size_t allowed_cpus(const KernelPaths& paths) {
  std::int64_t cpus = std::max(1U, std::thread::hardware_concurrency());
  cpu_set_t affinity;
  if (sched_getaffinity(0, sizeof affinity, &affinity) == 0) cpus = CPU_COUNT(&affinity);
  for (const std::string& group : cgroup_directories(paths, "cpu")) {
    const std::string both = read_kernel_file(group + "/cpu.max");
    const std::vector<std::string_view> fields = split(both, ' ');
    tighten(cpus, quota_cpus(fields.front(), fields.size() == 2 ? fields[1] : ""));
    tighten(cpus, quota_cpus(read_kernel_file(group + "/cpu.cfs_quota_us"),
                             read_kernel_file(group + "/cpu.cfs_period_us")));
  }
  tighten(cpus, variable("SLURM_CPUS_ON_NODE"));
  if (is_task_of_slurm_step()) tighten(cpus, variable("SLURM_CPUS_PER_TASK"));
  return static_cast<std::size_t>(cpus);
}

std::uint64_t allowed_memory_bytes(const KernelPaths& paths) {
  constexpr std::int64_t kMiB = 1 << 20;
  std::int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& group : cgroup_directories(paths, "memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      tighten(bytes, parse_integer(read_kernel_file(group + file)));
    }
  }
  tighten(bytes, variable("SLURM_MEM_PER_NODE"), kMiB);
  if (const auto per_cpu = variable("SLURM_MEM_PER_CPU")) {
    tighten(bytes, per_cpu, kMiB * static_cast<std::int64_t>(allowed_cpus(paths)));
  }
  if (const std::int64_t gpus = variable("SLURM_GPUS_ON_NODE").value_or(0); gpus > 0) {
    tighten(bytes, variable("SLURM_MEM_PER_GPU"), kMiB * gpus);
  }
  return static_cast<std::uint64_t>(bytes);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string host_address() {
  const std::vector<Interface> all = outward_interfaces();
  return all.empty() ? "127.0.0.1" : all.front().address;
}

std::string interface_with(const std::string& address) {
  const std::vector<Interface> all = outward_interfaces();
  const auto found = std::ranges::find(all, address, &Interface::address);
  return found != all.end() ? found->name : "";
}

}  // namespace waypost
