#pragma once

#include "store/state.h"

// Values of which several ranks each hold a piece: a "$sharded" tensor and a "$per_rank" value.
// The payload of both is [what all share, [piece, ...]]. Any other value is rank 0's alone.
namespace waypost {

bool is_pieced(std::string_view tag);
bool has_pieces(const Value& structure);

// Adds another rank's pieces to those at the same places in `whole`. That rank's tensors are to be
// listed from `first_tensor` on. Throws if the two disagree about what there is.
void join_pieces(Value& whole, const Value& part, std::size_t rank, std::size_t first_tensor);
void join_states(StateView& whole, const StateView& part, std::size_t rank);

// Throws unless the slices of each sharded tensor add up to all of it.
void require_all_slices(const Value& structure);

}  // namespace waypost
