#include "cluster/remote_checkpoints.h"

#include <algorithm>

#include "cluster/wire.h"

namespace waypost {
namespace {

std::string loss_of(const Node& node) { return text("Its node {} was lost.", node.host); }

void discard_on(const Node& node, std::uint64_t handle) {
  node.send(Value::Map{{"op", "discard"}, {"handle", handle}});
}

}  // namespace

std::uint64_t RemoteCheckpoints::hold(const NodeHold& node, std::uint64_t handle) {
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
  for (const Piece& piece : held.mapped()) discard_on(*piece.node, piece.handle);
}

void RemoteCheckpoints::write(command::WriteCheckpoint order) {
  const std::size_t trial = order.trial;
  std::vector<Piece> pieces = std::move(pending_checkpoints_.extract(order.handle).mapped());
  Write& write = writes_[trial] = {std::move(order), std::move(pieces)};
  for (const Piece& piece : write.pieces) {
    if (piece.node == write.pieces.front().node) continue;
    piece.node->send(Value::Map{{"op", "hand_over"},
                                {"handle", piece.handle},
                                {"trial", trial},
                                {"checkpoint", write.order.checkpoint},
                                {"rank", piece.rank}});
  }
  const auto lost =
      std::ranges::find_if(write.pieces, [](const Piece& piece) { return !piece.node->link; });
  if (lost != write.pieces.end()) {
    fail(trial, loss_of(*lost->node), true);
  } else {
    send_if_whole(write);
  }
}

void RemoteCheckpoints::on_handed_over(const Value& message) {
  const auto found = writes_.find(message.at("trial").count());
  if (found == writes_.end() || message.at("checkpoint") != found->second.order.checkpoint) return;
  if (const std::optional<Error> error = wire::decode_error(message["error"])) {
    fail(found->first, error->what(), false);
    return;
  }
  Write& write = found->second;
  std::ranges::find(write.pieces, message.at("rank").count(), &Piece::rank)->name =
      message.at("name").string();
  send_if_whole(write);
}

void RemoteCheckpoints::send_if_whole(Write& write) {
  const Piece& first = write.pieces.front();
  Value::List parts;
  for (const Piece& piece : std::span(write.pieces).subspan(1)) {
    if (piece.node != first.node && piece.name.empty()) return;
    parts.emplace_back(
        Value::List{piece.rank, piece.name.empty() ? Value(piece.handle) : Value(piece.name)});
  }
  write.is_sent = true;
  first.node->send(Value::Map{{"op", "write"},
                              {"trial", write.order.trial},
                              {"directory", write.order.directory},
                              {"checkpoint", write.order.checkpoint},
                              {"handle", first.handle},
                              {"parts", std::move(parts)},
                              {"about", write.order.about}});
}

void RemoteCheckpoints::fail(std::size_t trial, const std::string& message, bool interrupted) {
  const auto write = writes_.extract(trial);
  const std::vector<Piece>& pieces = write.mapped().pieces;
  for (const Piece& piece : pieces) {
    if (piece.node == pieces.front().node) discard_on(*piece.node, piece.handle);
  }
  context_.emit(event::WriteFailed{trial, message, interrupted});
}

void RemoteCheckpoints::on_outcome(const Node& node, Event outcome) {
  const auto write = writes_.extract(std::visit([](auto& any) { return any.trial; }, outcome));
  if (const auto* written = std::get_if<event::Written>(&outcome)) {
    note_known(node, write.mapped().order.directory, written->name);
  }
  context_.emit(std::move(outcome));
}

void RemoteCheckpoints::on_lost(const Node& node) {
  for (auto next = writes_.begin(); next != writes_.end();) {
    const auto& [trial, write] = *next++;
    const auto is_needed = [&](const Piece& piece) {
      return piece.node.get() == &node && piece.name.empty();
    };
    if (std::ranges::none_of(write.pieces, is_needed)) continue;
    if (write.is_sent) {
      recover(writes_.extract(trial).mapped().order, loss_of(node));
    } else {
      fail(trial, loss_of(node), true);
    }
  }
}

// The node may have committed it, and been lost before it could say so.
void RemoteCheckpoints::recover(const command::WriteCheckpoint& order, const std::string& message) {
  const auto found = std::make_shared<std::optional<Commit>>();
  store_.run(
      [this, order, found] {
        *found =
            store_.store().adopt(context_.directory.trial_path(order.directory), order.checkpoint,
                                 [&](const Value& about) { return about == order.about; });
      },
      [this, trial = order.trial, message, found](const std::optional<Error>& /*error*/) {
        if (*found) {
          context_.emit(event::Written{trial, (*found)->name, (*found)->footprint});
        } else {
          context_.emit(event::WriteFailed{trial, message, true});
        }
      });
}

void RemoteCheckpoints::note_known(const Node& node, const std::string& directory,
                                   const std::string& name) {
  known_to_[{directory, name}].insert(node.id);
}

void RemoteCheckpoints::on_deleted(const command::DeleteCheckpoint& deletion, const Fleet& fleet) {
  const auto known = known_to_.extract({deletion.directory, deletion.name});
  if (!known) return;
  for (const std::size_t id : known.mapped()) {
    if (const NodeHold node = fleet.find(id)) {
      node->send(
          Value::Map{{"op", "forget"}, {"directory", deletion.directory}, {"name", deletion.name}});
    }
  }
}

}  // namespace waypost
