#include "os/gpus.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "base/text.h"
#include "fs/files.h"

namespace waypost {
namespace {

bool is_usable(const std::string& device) { return ::access(device.c_str(), R_OK | W_OK) == 0; }

// Both vendors' runtimes ignore everything from the first invalid entry on.
std::vector<std::string> parse_devices(std::string_view list) {
  std::vector<std::string> names;
  for (const std::string_view padded : split(list, ',')) {
    const std::string_view name = trim(padded);
    const bool valid = parse_integer(name).value_or(-1) >= 0 || name.starts_with("GPU-") ||
                       name.starts_with("MIG-");
    if (!valid) break;
    names.emplace_back(name);
  }
  return names;
}

std::vector<std::string> numbered_devices(std::size_t count) {
  std::vector<std::string> names;
  while (names.size() < count) names.push_back(std::to_string(names.size()));
  return names;
}

std::size_t count_nvidia_files(const KernelPaths& paths) {
  constexpr std::string_view kPrefix = "nvidia";
  return static_cast<std::size_t>(
      std::ranges::count_if(local_filesystem().list(paths.dev), [&](const std::string& name) {
        return name.starts_with(kPrefix) && parse_integer(name.substr(kPrefix.size())) &&
               is_usable(join_path(paths.dev, name));
      }));
}

// WSL2 has one device file for all GPUs, so only the program that Windows puts there can count
// them.
std::size_t count_nvidia_under_wsl(const KernelPaths& paths) {
  if (!is_usable(join_path(paths.dev, "dxg"))) return 0;
  const std::string command = text("'{}' --list-gpus 2>/dev/null", paths.wsl_nvidia_smi);
  // NOLINTNEXTLINE(bugprone-command-processor): the command is a constant.
  const std::unique_ptr<FILE, int (*)(FILE*)> output(::popen(command.c_str(), "re"), ::pclose);
  std::size_t count = 0;
  std::array<char, 512> line{};
  while (output && std::fgets(line.data(), line.size(), output.get()) != nullptr) {
    if (std::string_view(line.data()).starts_with("GPU ")) ++count;
  }
  return count;
}

// The kernel's topology lists processors too, and GPUs that a container or a job may not open.
std::size_t count_amd(const KernelPaths& paths) {
  if (!is_usable(join_path(paths.dev, "kfd"))) return 0;
  std::size_t count = 0;
  for (const std::string& node : local_filesystem().list(paths.kfd_nodes)) {
    const std::string properties =
        read_kernel_file(text("{}/{}/properties", paths.kfd_nodes, node));
    for (const std::string_view line : split(properties, '\n')) {
      constexpr std::string_view kMinor = "drm_render_minor ";
      if (line.starts_with(kMinor) &&
          is_usable(text("{}/dri/renderD{}", paths.dev, line.substr(kMinor.size())))) {
        ++count;
      }
    }
  }
  return count;
}

// ROCR_VISIBLE_DEVICES picks devices first. HIP's variable, or else CUDA's, picks among those by
// position, and trials are given such positions.
std::vector<std::string> allowed_amd_gpus(const KernelPaths& paths) {
  const auto runtime = text_of_variable("ROCR_VISIBLE_DEVICES");
  auto picked = text_of_variable("HIP_VISIBLE_DEVICES");
  if (!picked) picked = text_of_variable("CUDA_VISIBLE_DEVICES");
  // Slurm may put the same list in all three, and means it once.
  if (picked && picked != runtime) return parse_devices(*picked);
  return numbered_devices(runtime ? parse_devices(*runtime).size() : count_amd(paths));
}

}  // namespace

GpuVendor gpu_vendor(const KernelPaths& paths) {
  // Under WSL2, only the variable shows that AMD's runtime is in use.
  const bool has_amd = text_of_variable("HIP_VISIBLE_DEVICES") || count_amd(paths) > 0;
  return has_amd && count_nvidia_files(paths) == 0 ? GpuVendor::kAmd : GpuVendor::kNvidia;
}

std::vector<std::string> allowed_gpus(const KernelPaths& paths) {
  if (gpu_vendor(paths) == GpuVendor::kAmd) return allowed_amd_gpus(paths);
  if (const auto visible = text_of_variable("CUDA_VISIBLE_DEVICES")) return parse_devices(*visible);
  const std::size_t files = count_nvidia_files(paths);
  return numbered_devices(files > 0 ? files : count_nvidia_under_wsl(paths));
}

Value::Map gpu_variables(GpuVendor vendor, const std::string& devices) {
  Value::Map variables{{"CUDA_VISIBLE_DEVICES", devices}};
  // HIP takes an empty list for no choice at all.
  if (vendor == GpuVendor::kAmd) {
    variables.emplace_back("HIP_VISIBLE_DEVICES", devices.empty() ? "-1" : devices);
  }
  return variables;
}

}  // namespace waypost
