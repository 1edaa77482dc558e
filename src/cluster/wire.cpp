#include "cluster/wire.h"

#include "base/blank_alternative.h"
#include "base/item.h"

namespace waypost::wire {
namespace {

template <class T, class Wanted>
concept Is = std::is_same_v<T, Wanted>;

// Lists the fields of each record type, for both `pack` and `unpack`.
template <class T>
auto fields(T& record) {
  if constexpr (Is<T, event::Tracking>) {
    return std::tie(record.trial);
  } else if constexpr (Is<T, event::Reported>) {
    return std::tie(record.trial, record.metrics, record.seconds, record.pid, record.tracked,
                    record.pending, record.can_pause, record.signalled);
  } else if constexpr (Is<T, event::SavePoint>) {
    return std::tie(record.trial, record.steps, record.kind, record.scored, record.signalled,
                    record.is_due);
  } else if constexpr (Is<T, event::Snapshotted>) {
    return std::tie(record.trial, record.pending, record.seconds);
  } else if constexpr (Is<T, event::WorkerEnded>) {
    return std::tie(record.trial, record.error, record.killed, record.returned);
  } else if constexpr (Is<T, event::RestoreFailed> || Is<T, event::WriteFailed>) {
    return std::tie(record.trial, record.message);
  } else if constexpr (Is<T, event::Written>) {
    return std::tie(record.trial, record.name, record.footprint, record.seconds);
  } else if constexpr (Is<T, PendingCheckpointRef>) {
    return std::tie(record.handle, record.cursor);
  } else if constexpr (Is<T, command::Restore>) {
    return std::tie(record.directory, record.checkpoint, record.name);
  } else if constexpr (Is<T, command::StartTrial>) {
    return std::tie(record.trial, record.id, record.name, record.directory, record.config,
                    record.grant.resources, record.grant.ranks, record.seed, record.training_seed,
                    record.restore, record.config_changed, record.extended_to, record.rescale_count,
                    record.has_run_before);
  } else if constexpr (Is<T, NodeRanks>) {
    return std::tie(record.first_rank, record.ranks, record.gpus, record.node);
  } else {
    return std::tie();  // The other events arise in the controller's own process.
  }
}

template <class T>
Value pack(T& record) {
  if constexpr (requires { record.has_value(); }) {
    return record ? pack(*record) : Value();
  } else if constexpr (Is<T, Footprint> || Is<T, Resources>) {
    return record.to_value();
  } else if constexpr (Is<T, std::vector<std::string>>) {
    return Value::list_of(record);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<int>(record);
  } else if constexpr (std::is_constructible_v<Value, T>) {
    return Value(std::move(record));
  } else {
    Value::List list;
    std::apply([&](auto&... field) { (list.push_back(pack(field)), ...); }, fields(record));
    return list;
  }
}

template <class T>
void unpack(Value& value, T& record) {
  if constexpr (requires { record.has_value(); }) {
    if (!value.is_null()) unpack(value, record.emplace());
  } else if constexpr (Is<T, Footprint>) {
    record = Footprint::from_value(value);
  } else if constexpr (Is<T, Resources>) {
    record = Resources(value);
  } else if constexpr (Is<T, std::vector<std::string>>) {
    record = value.strings();
  } else if constexpr (Is<T, Value>) {
    record = std::move(value);
  } else if constexpr (Is<T, std::string>) {
    record = value.string();
  } else if constexpr (Is<T, bool>) {
    record = value.boolean();
  } else if constexpr (Is<T, double>) {
    record = value.number();
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    record = static_cast<T>(value.integer());
  } else {
    [[maybe_unused]] std::size_t next = 0;
    std::apply([&](auto&... field) { (unpack(item_at(value, next++), field), ...); },
               fields(record));
  }
}

}  // namespace

Value encode(Event event) {
  Value message = Value::Map{{"op", "event"}, {"kind", event.index()}};
  message.set("fields", std::visit([](auto& any) { return pack(any); }, event));
  return message;
}

Event decode_event(Value message) {
  auto event = blank_alternative<Event>(message.at("kind").count());
  Value packed = message.take("fields");
  std::visit([&](auto& any) { unpack(packed, any); }, event);
  return event;
}

Value encode(command::StartTrial start, NodeRanks node_ranks) {
  return Value::Map{{"op", "start"}, {"start", pack(start)}, {"node_ranks", pack(node_ranks)}};
}

std::pair<command::StartTrial, NodeRanks> decode_start(Value message) {
  std::pair<command::StartTrial, NodeRanks> decoded;
  Value start = message.take("start");
  Value node_ranks = message.take("node_ranks");
  unpack(start, decoded.first);
  unpack(node_ranks, decoded.second);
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
