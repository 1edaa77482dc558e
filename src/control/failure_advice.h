#pragma once

#include "control/resource_pool.h"

// Reads a trial's error, as the `failed` fact holds it, and adds the next step to it.
namespace waypost {

// Returns all of the error's text: its message, its traceback and its process's last output.
std::string failure_text(const Value& error);
// Adds a line to the error's message and traceback, unless `advice` is empty.
void append_advice(Value& error, std::string_view advice);

// Returns the grant's resources with twice its share of a GPU, or a whole one. Returns nothing if
// it has no fraction, or if the pool could never hold the result.
std::optional<Resources> with_larger_gpu_share(const Grant& grant, const ResourcePool& pool);

// Names the cause and the next step, if the error is due to the GPUs that the attempt was granted.
// It is otherwise empty. `is_retried` says whether the trial runs again with a larger share.
std::string gpu_advice(const Value& error, const Grant& grant, const ResourcePool& pool,
                       bool is_retried);

}  // namespace waypost
