#pragma once

#include "store/manifest.h"

// A pieced value is one of which several ranks each hold a piece: a "$sharded" tensor or a
// "$per_rank" value. Its payload is [what all ranks share, [piece, ...]]. For any other value, only
// rank 0's is saved.
//
// The ranks may share the writing of tensors that they all have. Until their parts are joined,
// {"$replicated": name} stands for the tensor of that name, whichever rank has it.
namespace waypost {

inline constexpr std::string_view kReplicatedTag = "$replicated";

bool is_pieced(std::string_view tag);
bool has_pieces(const Value& structure);

// Adds another rank's pieces to those at the same places in `whole`. The caller lists that rank's
// tensors from index `first_tensor` on. Throws if the two ranks disagree about the keys or shapes.
void join_pieces(Value& whole, const Value& part, std::size_t rank, std::size_t first_tensor);
void join_states(StateView& whole, const StateView& part, std::size_t rank);

// Puts a reference to its tensor in the place of each "$replicated" value. Throws if none has it.
void resolve_replicated(StoredState& state);

// Throws unless the slices of each sharded tensor add up to all of it.
void require_all_slices(const Value& structure);

}  // namespace waypost
