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
// An elastic trial restarts with fewer ranks once the provider has said this often that it has no
// room. A timer would also count a provider that is busy or stopped. The limit on the ranks is
// lifted after kShrinkForSeconds.
constexpr int kShrinkAfterRefusals = 5;
constexpr double kShrinkForSeconds = 300;

// Carries out the controller's commands on a cluster's nodes. The Driver owns it, and uses it only
// on the event loop's thread. Everything in the context must outlive it.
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
               {[this](const NodePtr& node, Value message, std::string bytes) {
                  on_node_message(node, std::move(message), std::move(bytes));
                },
                [this](const Node& node) { on_lost(node); },
                [this](std::size_t reservation) { on_no_room(reservation); },
                [this](const Value& message) { on_placed(message); },
                [this] { cancel_unplaced(); }}) {}

  void execute(Command command) override {
    ended_.clear();
    std::visit([this](auto& any) { carry_out(std::move(any)); }, command);
  }

  void tick(double steady_time, const Shortage& shortage) override {
    const bool stalled = stall_detector_.stalled(steady_time);
    if (limits_.rank_s) {
      for (const auto& [trial, attempt] : attempts_) {
        const bool restart_timers = waited_for_buffer_.erase(trial) > 0 || stalled;
        if (attempt->has_begun()) attempt->group().tick(steady_time, limits_, restart_timers);
      }
    }
    if (shortage.is_stopping) cancel_unplaced();
    shrink_unplaced(steady_time);
    fleet_.tick(steady_time, stalled, shortage);
  }

  std::string waiting_reason() const override {
    if (unplaced_.empty() ||
        system_clock().steady() - unplaced_.begin()->second.since < kSlowPlacementSeconds) {
      return fleet_.waiting_reason();
    }
    return text("the cluster has yet to place {} trial(s), the first with {}", unplaced_.size(),
                describe(attempts_.at(unplaced_.begin()->second.trial)->grant()));
  }

  bool idle() const override { return store_.idle() && pending_checkpoints_.idle(); }

  void wind_down() override {
    fleet_.request_exit_of_all();
    wind_down_deadline_ = system_clock().steady() + kWindDownSeconds;
  }

  bool has_wound_down() const override {
    return (fleet_.is_empty() && store_.idle()) || system_clock().steady() >= wind_down_deadline_;
  }

 private:
  struct Unplaced {
    std::size_t trial = 0;
    double since = 0;
    int refusals = 0;
  };

  void carry_out(command::StartTrial start) {
    const std::size_t trial = start.trial;
    const auto attempt = attempts_[trial] =
        std::make_shared<RemoteAttempt>(context_, pending_checkpoints_, std::move(start),
                                        [this](Event event) { forward(std::move(event)); });
    if (placing_ == Placing::kByProvider) {
      request_reservation(trial);
      return;
    }
    const Grant& grant = attempt->grant();
    std::vector<RemoteAttempt::RankPlacement> placements;
    placements.reserve(grant.ranks);
    for (const std::size_t id : grant.nodes) placements.push_back({fleet_.find(id)});
    for (std::size_t i = 0; i < grant.gpus.size(); ++i) {
      RemoteAttempt::RankPlacement& placement = placements[i / (grant.gpus.size() / grant.ranks)];
      placement.gpus.push_back(placement.node->gpus.at(grant.gpus[i]));
    }
    attempt->begin(std::move(placements), logs_);
  }

  void request_reservation(std::size_t trial) {
    const Grant& grant = attempts_.at(trial)->grant();
    reservations_[trial] = ++next_reservation_;
    unplaced_[next_reservation_] = {trial, system_clock().steady()};
    fleet_.send_to_provider(Value::Map{{"op", "place"},
                                       {"reservation", next_reservation_},
                                       {"resources", grant.resources.to_value()},
                                       {"ranks", grant.ranks}});
  }

  void release_reservation(std::size_t trial) {
    const auto reservation = reservations_.extract(trial);
    if (!reservation) return;
    unplaced_.erase(reservation.mapped());
    fleet_.send_to_provider(Value::Map{{"op", "release"}, {"reservation", reservation.mapped()}});
  }

  // Ends the attempts that are waiting for a reservation. The controller then decides again whether
  // to start them, and with how many ranks.
  void cancel_unplaced() {
    while (!unplaced_.empty()) carry_out(command::KillTrial{unplaced_.begin()->second.trial});
  }

  void shrink_unplaced(double now) {
    if (now >= shrunk_until_) {
      shrunk_until_ = INFINITY;
      context_.change_pool([](ResourcePool& pool) { pool.limit_ranks(SIZE_MAX); });
    }
    if (unplaced_.empty()) return;
    const Unplaced& first = unplaced_.begin()->second;
    if (first.refusals < kShrinkAfterRefusals) return;
    const Grant& grant = attempts_.at(first.trial)->grant();
    const std::size_t least = context_.settings.rank_range().least;
    if (grant.ranks <= least) return;
    const std::size_t cap = std::max(least, grant.ranks * 3 / 4);
    context_.console.notice(
        text("The cluster has found no room for {}, so trials get at most {} rank(s) for {:g} s, "
             "or until `waypost rescale`.",
             describe(grant), cap, kShrinkForSeconds));
    shrunk_until_ = now + kShrinkForSeconds;
    context_.change_pool([&](ResourcePool& pool) { pool.limit_ranks(cap); });
    cancel_unplaced();
  }

  void on_no_room(std::size_t reservation) {
    const auto found = unplaced_.find(reservation);
    if (found != unplaced_.end()) ++found->second.refusals;
  }

  void on_placed(const Value& message) {
    const auto waiting = unplaced_.extract(message.at("reservation").count());
    if (!waiting) return;
    const std::size_t trial = waiting.mapped().trial;
    std::vector<RemoteAttempt::RankPlacement> placements;
    for (const Value& placement : message.at("placements").list()) {
      placements.push_back(
          {fleet_.named(placement.at("node").string()), placement.at("gpus").strings()});
    }
    if (std::ranges::all_of(placements, [](const auto& placement) {
          return placement.node && !placement.node->is_leaving;
        })) {
      attempts_.at(trial)->begin(std::move(placements), logs_);
    } else {
      release_reservation(trial);
      request_reservation(trial);
    }
  }

  void forward(Event event) {
    if (ends_attempt(event)) {
      const std::size_t trial = std::visit([](const auto& any) { return any.trial; }, event);
      // The attempt is inside one of its own methods, so it is destroyed at the next command.
      ended_.push_back(std::move(attempts_.extract(trial).mapped()));
      waited_for_buffer_.erase(trial);
      release_reservation(trial);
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
      forward(event::WorkerEnded{.trial = kill.trial, .killed = true});
    }
  }

  // The controller never sends this, since no checkpoint on a node counts as being in memory.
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

  void on_node_message(const NodePtr& node, Value message, std::string bytes) {
    const std::string op = message.at("op").string();
    if (op == "call") {
      serve(node, std::move(message), std::move(bytes));
    } else if (op == "heartbeat") {
      for (const Value& trial : message.at("waiting").list())
        waited_for_buffer_.insert(trial.count());
    } else if (op == "handed_over") {
      pending_checkpoints_.on_handed_over(message);
    } else if (message["rank"].is_null()) {
      pending_checkpoints_.on_outcome(*node, wire::decode_event(std::move(message)));
    } else if (const auto found = attempts_.find(message.at("trial").count());
               found != attempts_.end()) {
      on_rank_message(*found->second, op, std::move(message), bytes);
    }
  }

  static void on_rank_message(RemoteAttempt& attempt, const std::string& op, Value message,
                              std::string_view bytes) {
    const std::size_t rank = message.at("rank").count();
    if (op == "event") {
      attempt.on_event(rank, wire::decode_event(std::move(message)));
    } else if (op == "output") {
      attempt.group().on_output(rank, static_cast<Stream>(message.at("stream").count()), bytes);
    } else if (op == "gather") {
      attempt.group().on_gather(rank, message.at("doing").string(), message.take("value"));
    } else {
      // A malformed notification is ignored, since that loses only an estimate or a warning.
      error_of([&] { attempt.group().on_notification(rank, message.at("message")); });
    }
  }

  void serve(const NodePtr& node, Value call, std::string bytes) {
    const auto answer = std::make_shared<RpcClient::Answer>();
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
                 clean_up_if_lost(*node);
               });
  }

  void on_lost(const Node& node) {
    for (const auto& [trial, attempt] : std::vector(attempts_.begin(), attempts_.end())) {
      attempt->on_lost(node);
    }
    clean_up_if_lost(node);
  }

  // Acts only once a lost node's calls have finished, since only then is it certain what the node
  // committed.
  void clean_up_if_lost(const Node& node) {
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
  std::set<std::size_t> waited_for_buffer_;  // Trials whose ranks have waited for snapshot memory.
  std::size_t next_reservation_ = 0;
  std::map<std::size_t, std::size_t> reservations_;  // Reservation ids, by trial.
  std::map<std::size_t, Unplaced> unplaced_;         // The key is the reservation id.
  double shrunk_until_ = INFINITY;
  double wind_down_deadline_ = 0;
};

}  // namespace

ExecutorSpec cluster_executor_spec(Descriptor provider, Placing placing) {
  const auto socket = std::make_shared<Descriptor>(std::move(provider));
  return {ResourcePool(), [socket, placing](const ExecutorContext& context) {
            return std::make_unique<ClusterExecutor>(context, std::move(*socket), placing);
          }};
}

}  // namespace waypost
