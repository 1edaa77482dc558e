#include "control/failure_advice.h"

#include <set>

#include "base/text.h"

namespace waypost {
namespace {

bool has_ranks_on_one_gpu(const Grant& grant) {
  std::set<std::pair<std::size_t, std::size_t>> devices;
  for (std::size_t i = 0; i < grant.gpus.size(); ++i) {
    devices.emplace(grant.nodes[i * grant.ranks / grant.gpus.size()], grant.gpus[i]);
  }
  return devices.size() < grant.gpus.size();
}

std::string out_of_memory_advice(const Grant& grant, const ResourcePool& pool, bool is_retried) {
  const std::string cause = text("The trial ran out of GPU memory with {}.",
                                 describe_amount("GPU", grant.resources.units("GPU")));
  const std::optional<Resources> larger = with_larger_gpu_share(grant, pool);
  if (!larger) return cause + " Use a smaller batch or model, or end what else runs on that GPU.";
  if (is_retried) {
    return text("{} It runs again with {}.", cause, describe_amount("GPU", larger->units("GPU")));
  }
  return cause +
         " Ask for a larger share in with_resources, so that fewer trials run on each GPU. "
         "FailureConfig(retry_out_of_gpu_memory=True) does that for the trials that need it.";
}

}  // namespace

std::string failure_text(const Value& error) {
  std::string all;
  for (const char* key : {"message", "traceback", "output"}) {
    if (error[key].is_string()) all += error[key].string();
  }
  return all;
}

void append_advice(Value& error, std::string_view advice) {
  if (advice.empty()) return;
  error.set("message", text("{}\n{}", error.at("message").string(), advice));
  if (const Value& traceback = error["traceback"]; traceback.is_string()) {
    error.set("traceback", text("{}{}\n", traceback.string(), advice));
  }
}

std::optional<Resources> with_larger_gpu_share(const Grant& grant, const ResourcePool& pool) {
  if (!grant.resources.shares_gpu()) return std::nullopt;
  const double doubled = 2.0 * static_cast<double>(grant.resources.units("GPU")) / Resources::kUnit;
  Value amounts = grant.resources.to_value();
  amounts.set("GPU", std::min(doubled, 1.0));
  Resources larger(amounts);
  if (pool.slots_for(larger) < grant.ranks) return std::nullopt;
  return larger;
}

std::string gpu_advice(const Value& error, const Grant& grant, const ResourcePool& pool,
                       bool is_retried) {
  if (grant.gpus.empty()) return {};
  if (error["out_of_gpu_memory"].is_true()) return out_of_memory_advice(grant, pool, is_retried);
  if (failure_text(error).find("Duplicate GPU detected") == std::string::npos) return {};
  if (has_ranks_on_one_gpu(grant)) {
    return text(
        "NCCL needs a GPU for each rank, and there are fewer than the trial's {} ranks. Ask for "
        "fewer ranks, or use the gloo backend.",
        grant.ranks);
  }
  return "NCCL needs a GPU for each rank. Have each rank pick its own first, with "
         "torch.cuda.set_device(int(os.environ['LOCAL_RANK'])).";
}

}  // namespace waypost
