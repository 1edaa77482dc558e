#include "control/idle_gpus.h"

#include "base/text.h"

namespace waypost {
namespace {

// Returns why some of the granted GPUs stay idle and what to change, or an empty string.
std::string why_gpus_idle(const Settings& settings, const ResourcePool& pool,
                          std::size_t trials_left, std::size_t granted) {
  const Resources& each = *settings.resources;
  if (each.units("GPU") == 0) {
    return "Trials ask for no GPU. Wrap the trainable in tune.with_resources(trainable, "
           "{'cpu': 1, 'gpu': 1})";
  }
  const std::size_t slots = pool.slots_for(each);
  if (slots == 0) return {};  // Such a search ends with an error of its own.
  if (const std::size_t used = pool.gpus_filled_by(each); used < granted) {
    return text(
        "With {} for each, the nodes have room for only {} trial(s) or rank(s), which use {} of {} "
        "GPUs. Ask for less in with_resources, or for more CPUs and memory in the job",
        describe({each}), slots, used, granted);
  }
  const auto [least, most] = settings.rank_range();
  // While nodes are still arriving, the ranks that are left over may yet be joined by others.
  const bool leaves_ranks_over = least == most && !pool.may_grow_for({each, least});
  const std::size_t fitting = leaves_ranks_over ? slots / least : slots;
  const std::size_t trials = std::min({fitting, settings.concurrency_limit(), trials_left});
  const std::size_t used = std::max(gpus_needed(each, trials * most), most);
  if (trials == 0 || trials * most >= slots || used >= granted) return {};
  const std::string_view fix = trials == trials_left ? "Raise num_samples"
                               : trials == fitting   ? "Change the size of with_workers"
                                                     : "Raise max_concurrent_trials";
  return text("Only {} trial(s) can run at once, which use {} GPU(s). {}", trials, used, fix);
}

}  // namespace

std::optional<Warning> idle_gpu_warning(const Settings& settings, const ResourcePool& pool,
                                        std::size_t trials_left) {
  const auto granted = static_cast<std::size_t>(pool.capacity().units("GPU") / Resources::kUnit);
  if (!pool.is_granted() || granted == 0 || !settings.resources || trials_left == 0) {
    return std::nullopt;
  }
  const std::string cause = why_gpus_idle(settings, pool, trials_left, granted);
  if (cause.empty()) return std::nullopt;
  return Warning{"idle", "gpu",
                 text("GPUs that Slurm has granted stay idle. {}, or request fewer GPUs.", cause)};
}

}  // namespace waypost
