#include "cluster/remote_drafts.h"

#include <algorithm>

#include "cluster/wire.h"

namespace waypost {
namespace {

std::string loss_of(const Node& node) { return text("Its node {} was lost.", node.host); }

void discard_on(const Node& node, std::uint64_t draft) {
  node.send(Value::Map{{"op", "discard"}, {"draft", draft}});
}

}  // namespace

std::uint64_t RemoteDrafts::hold(const NodeHold& node, std::uint64_t draft) {
  drafts_[++next_draft_] = {{node, draft}};
  return next_draft_;
}

void RemoteDrafts::join(std::uint64_t whole, std::uint64_t part, std::size_t rank) {
  drafts_.at(whole).emplace_back(drafts_.extract(part).mapped().front()).rank = rank;
}

void RemoteDrafts::discard(std::uint64_t draft) {
  const auto held = drafts_.extract(draft);
  for (const Piece& piece : held.mapped()) discard_on(*piece.node, piece.draft);
}

void RemoteDrafts::write(command::WriteCheckpoint order) {
  const std::size_t trial = order.trial;
  std::vector<Piece> pieces = std::move(drafts_.extract(order.draft).mapped());
  Write& write = writes_[trial] = {std::move(order), std::move(pieces)};
  for (const Piece& piece : write.pieces) {
    if (piece.node == write.pieces.front().node) continue;
    piece.node->send(Value::Map{{"op", "hand_over"},
                                {"draft", piece.draft},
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

void RemoteDrafts::on_handed_over(const Value& message) {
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

void RemoteDrafts::send_if_whole(Write& write) {
  const Piece& first = write.pieces.front();
  Value::List parts;
  for (const Piece& piece : std::span(write.pieces).subspan(1)) {
    if (piece.node != first.node && piece.name.empty()) return;
    parts.emplace_back(
        Value::List{piece.rank, piece.name.empty() ? Value(piece.draft) : Value(piece.name)});
  }
  write.is_sent = true;
  first.node->send(Value::Map{{"op", "write"},
                              {"trial", write.order.trial},
                              {"directory", write.order.directory},
                              {"checkpoint", write.order.checkpoint},
                              {"draft", first.draft},
                              {"parts", std::move(parts)},
                              {"about", write.order.about}});
}

void RemoteDrafts::fail(std::size_t trial, const std::string& message, bool interrupted) {
  const auto write = writes_.extract(trial);
  const std::vector<Piece>& pieces = write.mapped().pieces;
  for (const Piece& piece : pieces) {
    if (piece.node == pieces.front().node) discard_on(*piece.node, piece.draft);
  }
  context_.emit(event::WriteFailed{trial, message, interrupted});
}

void RemoteDrafts::on_outcome(const Node& node, Event outcome) {
  const auto write = writes_.extract(std::visit([](auto& any) { return any.trial; }, outcome));
  if (const auto* written = std::get_if<event::Written>(&outcome)) {
    note_known(node, write.mapped().order.directory, written->name);
  }
  context_.emit(std::move(outcome));
}

void RemoteDrafts::on_lost(const Node& node) {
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
void RemoteDrafts::recover(const command::WriteCheckpoint& order, const std::string& message) {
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

void RemoteDrafts::note_known(const Node& node, const std::string& directory,
                              const std::string& name) {
  known_to_[{directory, name}].insert(node.id);
}

void RemoteDrafts::on_deleted(const command::DeleteCheckpoint& deletion, const Fleet& fleet) {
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
