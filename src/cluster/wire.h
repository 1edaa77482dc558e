#pragma once

#include "agent/node_agent.h"

// The forms that events and orders take between a controller and an agent. Both ends run the same
// release and nothing stores these, so they are no format to keep.
namespace waypost::wire {

Value encode(Event event);
Event decode_event(Value message);

Value encode(command::StartTrial start, Seats seats);
std::pair<command::StartTrial, Seats> decode_start(Value message);

Value encode(const std::optional<Error>& error);
std::optional<Error> decode_error(const Value& error);

}  // namespace waypost::wire
