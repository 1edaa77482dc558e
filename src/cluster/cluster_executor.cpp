#include "cluster/cluster_executor.h"

#include <algorithm>

#include "agent/stall_detector.h"
#include "cluster/file_service.h"
#include "cluster/remote_attempt.h"
#include "cluster/wire.h"
#include "driver/driver_commands.h"

namespace waypost {
namespace {

constexpr double kWindDownSeconds = 15;
constexpr double kSlowPlacementSeconds = 1;
// An elastic trial that gets no place in the first time tries fewer ranks, for the second.
constexpr double kShrinkSeconds = 5;
constexpr double kShrunkSeconds = 300;

class ClusterExecutor final : public Executor {
 public:
  ClusterExecutor(const ExecutorContext& context, Descriptor provider, Placing placing)
      : context_(context),
        placing_(placing),
        logs_(context.settings.agent.logs),
        limits_(context.settings.agent.time_limits),
        files_(context.directory, context.make_journal_durable),
        store_(context.poller, context.store, 0),
        pending_checkpoints_(context_, store_),
        fleet_(context_, std::move(provider),
               {[this](const NodeHold& node, Value message, std::string bytes) {
                  hear(node, std::move(message), std::move(bytes));
                },
                [this](const Node& node) { on_lost(node); },
                [this](const Value& placement) { on_placed(placement); },
                [this] { recall_unplaced(); }}) {}

  void execute(Command command) override {
    ended_.clear();
    std::visit([this](auto& any) { carry_out(std::move(any)); }, command);
  }

  void tick(double steady_time, const Shortage& shortage) override {
    const bool stalled = stall_detector_.stalled(steady_time);
    if (limits_.rank_s) {
      for (const auto& [trial, attempt] : attempts_) {
        const bool excuse = excused_.erase(trial) > 0 || stalled;
        if (attempt->has_begun()) attempt->group().tick(steady_time, limits_, excuse);
      }
    }
    if (shortage.is_stopping) recall_unplaced();
    shrink_unplaced(steady_time);
    fleet_.tick(steady_time, stalled, shortage);
  }

  std::string obstacle() const override {
    if (unplaced_.empty() ||
        system_clock().steady() - unplaced_.begin()->second.since < kSlowPlacementSeconds) {
      return fleet_.obstacle();
    }
    return text("the cluster has yet to place {} trial(s), the first with {}", unplaced_.size(),
                describe(attempts_.at(unplaced_.begin()->second.trial)->grant()));
  }

  bool idle() const override { return store_.idle() && pending_checkpoints_.idle(); }

  void wind_down() override {
    fleet_.dismiss_all();
    wound_down_by_ = system_clock().steady() + kWindDownSeconds;
  }

  bool has_wound_down() const override {
    return (fleet_.is_empty() && store_.idle()) || system_clock().steady() >= wound_down_by_;
  }

 private:
  struct Unplaced {
    std::size_t trial = 0;
    double since = 0;
  };

  void carry_out(command::StartTrial start) {
    const std::size_t trial = start.trial;
    const auto attempt = attempts_[trial] =
        std::make_shared<RemoteAttempt>(context_, pending_checkpoints_, std::move(start),
                                        [this](Event event) { pass_on(std::move(event)); });
    if (placing_ == Placing::kByProvider) {
      ask_for_place(trial);
      return;
    }
    const Grant& grant = attempt->grant();
    std::vector<RemoteAttempt::Seat> seats;
    seats.reserve(grant.ranks);
    for (const std::size_t id : grant.nodes) seats.push_back({fleet_.find(id)});
    for (std::size_t i = 0; i < grant.gpus.size(); ++i) {
      RemoteAttempt::Seat& seat = seats[i / (grant.gpus.size() / grant.ranks)];
      seat.gpus.push_back(seat.node->gpus.at(grant.gpus[i]));
    }
    attempt->begin(std::move(seats), logs_);
  }

  void ask_for_place(std::size_t trial) {
    const Grant& grant = attempts_.at(trial)->grant();
    tickets_[trial] = ++next_ticket_;
    unplaced_[next_ticket_] = {trial, system_clock().steady()};
    fleet_.tell_provider(Value::Map{{"op", "place"},
                                    {"ticket", next_ticket_},
                                    {"resources", grant.resources.to_value()},
                                    {"ranks", grant.ranks}});
  }

  void give_up_place(std::size_t trial) {
    const auto ticket = tickets_.extract(trial);
    if (!ticket) return;
    unplaced_.erase(ticket.mapped());
    fleet_.tell_provider(Value::Map{{"op", "release"}, {"ticket", ticket.mapped()}});
  }

  // The controller then decides anew whether, and how large, they are to start.
  void recall_unplaced() {
    while (!unplaced_.empty()) carry_out(command::KillTrial{unplaced_.begin()->second.trial});
  }

  void shrink_unplaced(double now) {
    if (now >= shrunk_until_) {
      shrunk_until_ = INFINITY;
      context_.change_pool([](ResourcePool& pool) { pool.limit_ranks(SIZE_MAX); });
    }
    if (unplaced_.empty() || now - unplaced_.begin()->second.since < kShrinkSeconds) return;
    const std::size_t ranks = attempts_.at(unplaced_.begin()->second.trial)->grant().ranks;
    if (ranks <= context_.settings.rank_range().least) return;
    shrunk_until_ = now + kShrunkSeconds;
    context_.change_pool([&](ResourcePool& pool) { pool.limit_ranks(ranks * 3 / 4); });
    recall_unplaced();
  }

  void on_placed(const Value& placement) {
    const auto waiting = unplaced_.extract(placement.at("ticket").count());
    if (!waiting) return;
    const std::size_t trial = waiting.mapped().trial;
    std::vector<RemoteAttempt::Seat> seats;
    for (const Value& seat : placement.at("seats").list()) {
      seats.push_back({fleet_.named(seat.at("node").string()), seat.at("gpus").strings()});
    }
    if (std::ranges::all_of(seats,
                            [](const auto& seat) { return seat.node && !seat.node->is_leaving; })) {
      attempts_.at(trial)->begin(std::move(seats), logs_);
    } else {
      give_up_place(trial);
      ask_for_place(trial);
    }
  }

  void pass_on(Event event) {
    if (ends_attempt(event)) {
      const std::size_t trial = std::visit([](const auto& any) { return any.trial; }, event);
      // It ends in one of its own methods, so it is destroyed a little later.
      ended_.push_back(std::move(attempts_.extract(trial).mapped()));
      excused_.erase(trial);
      give_up_place(trial);
    }
    context_.emit(std::move(event));
  }

  void carry_out(const command::Reply& reply) {
    const auto found = attempts_.find(reply.trial);
    if (found != attempts_.end()) found->second->group().reply(reply);
  }

  void carry_out(const command::KillTrial& kill) {
    const auto found = attempts_.find(kill.trial);
    if (found == attempts_.end()) return;
    if (found->second->has_begun()) {
      found->second->group().kill();
    } else {
      pass_on(event::WorkerEnded{.trial = kill.trial, .killed = true});
    }
  }

  // No offer from a node counts as being in memory, so this is never ordered.
  void carry_out(const command::KeepSnapshot& /*keep*/) {}
  void carry_out(command::WriteCheckpoint write) { pending_checkpoints_.write(std::move(write)); }
  void carry_out(const command::DiscardCheckpoint& discard) {
    pending_checkpoints_.discard(discard.handle);
  }
  void carry_out(const command::DeleteCheckpoint& deletion) {
    pending_checkpoints_.on_deleted(deletion, fleet_);
    delete_checkpoint(store_, context_.directory, context_.console, deletion);
  }
  void carry_out(const command::RecordError& record) {
    record_error(store_, context_.directory, context_.console, record);
  }

  void hear(const NodeHold& node, Value message, std::string bytes) {
    const std::string op = message.at("op").string();
    if (op == "call") {
      serve(node, std::move(message), std::move(bytes));
    } else if (op == "pulse") {
      for (const Value& trial : message.at("waiting").list()) excused_.insert(trial.count());
    } else if (op == "handed_over") {
      pending_checkpoints_.on_handed_over(message);
    } else if (message["rank"].is_null()) {
      pending_checkpoints_.on_outcome(*node, wire::decode_event(std::move(message)));
    } else if (const auto found = attempts_.find(message.at("trial").count());
               found != attempts_.end()) {
      hear_rank(*found->second, op, std::move(message), bytes);
    }
  }

  static void hear_rank(RemoteAttempt& attempt, const std::string& op, Value message,
                        std::string_view bytes) {
    const std::size_t rank = message.at("rank").count();
    if (op == "event") {
      attempt.on_event(rank, wire::decode_event(std::move(message)));
    } else if (op == "output") {
      attempt.group().on_output(rank, static_cast<Stream>(message.at("stream").count()), bytes);
    } else if (op == "gather") {
      attempt.group().on_gather(rank, message.at("doing").string(), message.take("value"));
    } else {
      // A malformed one costs only an estimate.
      error_of([&] { attempt.group().on_notice(rank, message.at("message")); });
    }
  }

  void serve(const NodeHold& node, Value call, std::string bytes) {
    const auto answer = std::make_shared<Calls::Answer>();
    const std::size_t id = call.at("id").count();
    ++node->open_calls;
    store_.run([this, answer, from = node->id, call = std::move(call),
                bytes = std::move(bytes)] { *answer = files_.serve(from, call, bytes); },
               [this, node, answer, id](const std::optional<Error>& error) {
                 node->send(Value::Map{{"op", "answer"},
                                       {"id", id},
                                       {"value", std::move(answer->value)},
                                       {"error", wire::encode(error)}},
                            answer->bytes);
                 --node->open_calls;
                 settle_if_quiet(*node);
               });
  }

  void on_lost(const Node& node) {
    for (const auto& [trial, attempt] : std::vector(attempts_.begin(), attempts_.end())) {
      attempt->on_lost(node);
    }
    settle_if_quiet(node);
  }

  // Only once its calls are over is it certain what a lost node has committed.
  void settle_if_quiet(const Node& node) {
    if (node.link || node.open_calls > 0) return;
    pending_checkpoints_.on_lost(node);
    store_.run([this, id = node.id] { files_.clear(id); }, [](const std::optional<Error>&) {});
  }

  ExecutorContext context_;
  Placing placing_;
  LogOptions logs_;
  TimeLimits limits_;
  StallDetector stall_detector_;
  FileService files_;
  BackgroundStore store_;
  RemoteCheckpoints pending_checkpoints_;
  Fleet fleet_;
  std::map<std::size_t, std::shared_ptr<RemoteAttempt>> attempts_;
  std::vector<std::shared_ptr<RemoteAttempt>> ended_;
  std::set<std::size_t> excused_;  // Trials whose ranks have waited for snapshot memory.
  std::size_t next_ticket_ = 0;
  std::map<std::size_t, std::size_t> tickets_;  // By trial.
  std::map<std::size_t, Unplaced> unplaced_;    // By ticket.
  double shrunk_until_ = INFINITY;
  double wound_down_by_ = 0;
};

}  // namespace

ExecutorSpec cluster_executor_spec(Descriptor provider, Placing placing) {
  const auto socket = std::make_shared<Descriptor>(std::move(provider));
  return {ResourcePool(), [socket, placing](const ExecutorContext& context) {
            return std::make_unique<ClusterExecutor>(context, std::move(*socket), placing);
          }};
}

}  // namespace waypost
