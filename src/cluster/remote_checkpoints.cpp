#include "cluster/remote_checkpoints.h"

#include <algorithm>

#include "cluster/wire.h"

namespace waypost {
namespace {

std::string lost_node_message(const Node& node) { return text("Its node {} was lost.", node.host); }

void discard_on(const Node& node, std::uint64_t handle) {
  node.send(Value::Map{{"op", "discard"}, {"handle", handle}});
}

}  // namespace

std::uint64_t RemoteCheckpoints::add(const NodePtr& node, std::uint64_t handle) {
  pending_checkpoints_[++next_handle_] = {{node, handle}};
  return next_handle_;
}

void RemoteCheckpoints::join(std::uint64_t whole, std::uint64_t part, std::size_t rank) {
  pending_checkpoints_.at(whole)
      .emplace_back(pending_checkpoints_.extract(part).mapped().front())
      .rank = rank;
}

void RemoteCheckpoints::discard(std::uint64_t handle) {
  const auto held = pending_checkpoints_.extract(handle);
  for (const Part& part : held.mapped()) discard_on(*part.node, part.handle);
}

void RemoteCheckpoints::write(command::WriteCheckpoint command) {
  const std::size_t trial = command.trial;
  std::vector<Part> parts = std::move(pending_checkpoints_.extract(command.handle).mapped());
  Write& write = writes_[trial] = {std::move(command), std::move(parts)};
  for (const Part& part : write.parts) {
    if (part.node == write.parts.front().node) continue;
    part.node->send(Value::Map{{"op", "hand_over"},
                               {"handle", part.handle},
                               {"trial", trial},
                               {"checkpoint", write.command.checkpoint},
                               {"rank", part.rank}});
  }
  const auto lost =
      std::ranges::find_if(write.parts, [](const Part& part) { return !part.node->link; });
  if (lost != write.parts.end()) {
    fail({.trial = trial, .message = lost_node_message(*lost->node), .interrupted = true});
  } else {
    send_if_whole(write);
  }
}

void RemoteCheckpoints::on_handed_over(const Value& message) {
  const auto found = writes_.find(message.at("trial").count());
  if (found == writes_.end() || message.at("checkpoint") != found->second.command.checkpoint)
    return;
  if (const std::optional<Error> error = wire::decode_error(message["error"])) {
    fail({.trial = found->first, .message = error->what()});
    return;
  }
  Write& write = found->second;
  std::ranges::find(write.parts, message.at("rank").count(), &Part::rank)->name =
      message.at("name").string();
  send_if_whole(write);
}

void RemoteCheckpoints::send_if_whole(Write& write) {
  const Part& first = write.parts.front();
  Value::List others;
  for (const Part& part : std::span(write.parts).subspan(1)) {
    if (part.node != first.node && part.name.empty()) return;
    others.emplace_back(
        Value::List{part.rank, part.name.empty() ? Value(part.handle) : Value(part.name)});
  }
  write.is_sent = true;
  first.node->send(Value::Map{{"op", "write"},
                              {"trial", write.command.trial},
                              {"directory", write.command.directory},
                              {"checkpoint", write.command.checkpoint},
                              {"handle", first.handle},
                              {"parts", std::move(others)},
                              {"about", write.command.about}});
}

void RemoteCheckpoints::fail(event::WriteFailed failure) {
  const auto write = writes_.extract(failure.trial);
  const std::vector<Part>& parts = write.mapped().parts;
  for (const Part& part : parts) {
    if (part.node == parts.front().node) discard_on(*part.node, part.handle);
  }
  context_.emit(std::move(failure));
}

void RemoteCheckpoints::on_outcome(const Node& node, Event outcome) {
  const auto write = writes_.extract(std::visit([](auto& any) { return any.trial; }, outcome));
  if (const auto* written = std::get_if<event::Written>(&outcome)) {
    note_cached_on(node, write.mapped().command.directory, written->name);
  }
  context_.emit(std::move(outcome));
}

void RemoteCheckpoints::on_lost(const Node& node) {
  for (auto next = writes_.begin(); next != writes_.end();) {
    const auto& [trial, write] = *next++;
    const auto is_needed = [&](const Part& part) {
      return part.node.get() == &node && part.name.empty();
    };
    if (std::ranges::none_of(write.parts, is_needed)) continue;
    if (write.is_sent) {
      recover(writes_.extract(trial).mapped().command, lost_node_message(node));
    } else {
      fail({.trial = trial, .message = lost_node_message(node), .interrupted = true});
    }
  }
}

// Looks for the checkpoint in the store, since the node may have committed it just before it was
// lost.
void RemoteCheckpoints::recover(const command::WriteCheckpoint& command,
                                const std::string& message) {
  const auto found = std::make_shared<std::optional<Commit>>();
  store_.run(
      // The job may outlive this object, if the search fails.
      [&store = store_.store(), parent = context_.directory.trial_path(command.directory), command,
       found] {
        *found = store.adopt(parent, command.checkpoint,
                             [&](const Value& about) { return about == command.about; });
      },
      [this, trial = command.trial, message, found](const std::optional<Error>& /*error*/) {
        if (*found) {
          context_.emit(event::Written{trial, (*found)->name, (*found)->footprint});
        } else {
          context_.emit(
              event::WriteFailed{.trial = trial, .message = message, .interrupted = true});
        }
      });
}

void RemoteCheckpoints::note_cached_on(const Node& node, const std::string& directory,
                                       const std::string& name) {
  cached_on_[{directory, name}].insert(node.id);
}

void RemoteCheckpoints::on_deleted(const command::DeleteCheckpoint& deletion, const Fleet& fleet) {
  const auto known = cached_on_.extract({deletion.directory, deletion.name});
  if (!known) return;
  for (const std::size_t id : known.mapped()) {
    if (const NodePtr node = fleet.find(id)) {
      node->send(
          Value::Map{{"op", "forget"}, {"directory", deletion.directory}, {"name", deletion.name}});
    }
  }
}

}  // namespace waypost
