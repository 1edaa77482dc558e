#include "cluster/wire.h"

#include "base/item.h"

namespace waypost::wire {
namespace {

template <class T, class Wanted>
concept Is = std::is_same_v<T, Wanted>;

// The fields of each record, once, for both directions.
template <class T>
auto fields(T& it) {
  if constexpr (Is<T, event::Tracking>) {
    return std::tie(it.trial);
  } else if constexpr (Is<T, event::Reported>) {
    return std::tie(it.trial, it.metrics, it.seconds, it.pid, it.tracked, it.pending, it.can_pause,
                    it.signalled);
  } else if constexpr (Is<T, event::SavePoint>) {
    return std::tie(it.trial, it.steps, it.kind, it.scored, it.signalled, it.is_due);
  } else if constexpr (Is<T, event::Snapshotted>) {
    return std::tie(it.trial, it.pending, it.seconds);
  } else if constexpr (Is<T, event::WorkerEnded>) {
    return std::tie(it.trial, it.error, it.killed, it.returned);
  } else if constexpr (Is<T, event::RestoreFailed> || Is<T, event::WriteFailed>) {
    return std::tie(it.trial, it.message);
  } else if constexpr (Is<T, event::Written>) {
    return std::tie(it.trial, it.name, it.footprint, it.seconds);
  } else if constexpr (Is<T, PendingCheckpointRef>) {
    return std::tie(it.handle, it.cursor);
  } else if constexpr (Is<T, command::Restore>) {
    return std::tie(it.directory, it.checkpoint, it.name);
  } else if constexpr (Is<T, command::StartTrial>) {
    return std::tie(it.trial, it.id, it.name, it.directory, it.config, it.grant.resources,
                    it.grant.ranks, it.seed, it.restore, it.config_changed, it.extended_to,
                    it.rescale_count, it.has_run_before);
  } else if constexpr (Is<T, Seats>) {
    return std::tie(it.first_rank, it.ranks, it.gpus, it.node);
  } else {
    return std::tie();  // The other events arise in the controller's own process.
  }
}

template <class T>
Value pack(T& it) {
  if constexpr (requires { it.has_value(); }) {
    return it ? pack(*it) : Value();
  } else if constexpr (Is<T, Footprint> || Is<T, Resources>) {
    return it.to_value();
  } else if constexpr (Is<T, std::vector<std::string>>) {
    return Value::list_of(it);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<int>(it);
  } else if constexpr (std::is_constructible_v<Value, T>) {
    return Value(std::move(it));
  } else {
    Value::List list;
    std::apply([&](auto&... field) { (list.push_back(pack(field)), ...); }, fields(it));
    return list;
  }
}

template <class T>
void unpack(Value& value, T& it) {
  if constexpr (requires { it.has_value(); }) {
    if (!value.is_null()) unpack(value, it.emplace());
  } else if constexpr (Is<T, Footprint>) {
    it = Footprint::from_value(value);
  } else if constexpr (Is<T, Resources>) {
    it = Resources(value);
  } else if constexpr (Is<T, std::vector<std::string>>) {
    it = value.strings();
  } else if constexpr (Is<T, Value>) {
    it = std::move(value);
  } else if constexpr (Is<T, std::string>) {
    it = value.string();
  } else if constexpr (Is<T, bool>) {
    it = value.boolean();
  } else if constexpr (Is<T, double>) {
    it = value.number();
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    it = static_cast<T>(value.integer());
  } else {
    [[maybe_unused]] std::size_t next = 0;
    std::apply([&](auto&... field) { (unpack(item_at(value, next++), field), ...); }, fields(it));
  }
}

template <std::size_t I = 0>
Event blank_event(std::size_t index) {
  if constexpr (I + 1 < std::variant_size_v<Event>) {
    if (index != I) return blank_event<I + 1>(index);
  }
  return Event(std::in_place_index<I>);
}

}  // namespace

Value encode(Event event) {
  Value message = Value::Map{{"op", "event"}, {"kind", event.index()}};
  message.set("fields", std::visit([](auto& any) { return pack(any); }, event));
  return message;
}

Event decode_event(Value message) {
  Event event = blank_event(message.at("kind").count());
  Value packed = message.take("fields");
  std::visit([&](auto& any) { unpack(packed, any); }, event);
  return event;
}

Value encode(command::StartTrial start, Seats seats) {
  return Value::Map{{"op", "start"}, {"start", pack(start)}, {"seats", pack(seats)}};
}

std::pair<command::StartTrial, Seats> decode_start(Value message) {
  std::pair<command::StartTrial, Seats> decoded;
  Value start = message.take("start");
  Value seats = message.take("seats");
  unpack(start, decoded.first);
  unpack(seats, decoded.second);
  return decoded;
}

Value encode(const std::optional<Error>& error) {
  if (!error) return {};
  return Value::List{static_cast<int>(error->kind()), error->what()};
}

std::optional<Error> decode_error(const Value& error) {
  if (error.is_null()) return std::nullopt;
  return Error(static_cast<ErrorKind>(item_at(error, 0).integer()), item_at(error, 1).string());
}

}  // namespace waypost::wire
