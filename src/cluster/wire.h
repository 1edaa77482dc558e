#pragma once

#include "agent/node_agent.h"

// Encodes the events and commands that pass between a controller and an agent. Both ends run the
// same release and nothing stores these messages, so their format may change freely.
namespace waypost::wire {

Value encode(Event event);
Event decode_event(Value message);

Value encode(command::StartTrial start, NodeRanks node_ranks);
std::pair<command::StartTrial, NodeRanks> decode_start(Value message);

Value encode(const std::optional<Error>& error);
std::optional<Error> decode_error(const Value& error);

}  // namespace waypost::wire
