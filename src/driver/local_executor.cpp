#include "driver/local_executor.h"

#include "agent/node_agent.h"
#include "agent/stall_detector.h"
#include "agent/trial_group.h"
#include "driver/driver_commands.h"
#include "os/gpus.h"

namespace waypost {
namespace {

// Carries out the controller's commands on this machine. The Driver owns it, and uses it only on
// the event loop's thread. Everything in the context must outlive it.
class LocalExecutor final : public Executor {
 public:
  LocalExecutor(const ExecutorContext& context, NodeAgent::Options options)
      : context_(context),
        logs_(context.settings.agent.logs),
        limits_(context.settings.agent.time_limits),
        gpus_(options.gpus),
        agent_(context.poller, context.console, context.disk_monitor, context.directory,
               context.store, context.settings.agent, std::move(options)) {}

  void execute(Command command) override {
    ended_groups_.clear();
    std::visit([this](auto& any) { carry_out(std::move(any)); }, command);
  }

  void tick(double steady_time, const Shortage& /*shortage*/) override {
    const bool stalled = stall_detector_.stalled(steady_time);
    const std::set<std::size_t> waiting = agent_.tick(steady_time, stalled);
    if (!limits_.rank_s) return;
    for (const auto& [trial, group] : std::vector(groups_.begin(), groups_.end())) {
      group->tick(steady_time, limits_, stalled || waiting.contains(trial));
    }
  }

  bool idle() const override { return agent_.idle(); }
  void wind_down() override { agent_.workers().retire_idle(); }
  bool has_wound_down() const override { return !agent_.workers().any_cleaning_up(); }

 private:
  void carry_out(const command::StartTrial& start) {
    agent_.prepare(
        start, {},
        [this, start](std::optional<Event> failure, const NodeAgent::ResumeSnapshot& from) {
          if (!failure) {
            begin_attempt(start, from);
            return;
          }
          agent_.forget(start.trial);
          context_.emit(std::move(*failure));
        });
  }

  void begin_attempt(const command::StartTrial& start, const NodeAgent::ResumeSnapshot& from) {
    const auto group = groups_[start.trial] = std::make_shared<TrialGroup>(
        start.trial, start.grant.ranks, agent_.store(), [this](Event event) {
          // The group is inside one of its own methods, so it is destroyed at the next command.
          if (const auto* ended = std::get_if<event::WorkerEnded>(&event)) {
            ended_groups_.push_back(std::move(groups_.extract(ended->trial).mapped()));
            agent_.forget(ended->trial);
          }
          context_.emit(std::move(event));
        });
    NodeRanks node_ranks{.ranks = start.grant.ranks};
    for (const std::size_t gpu : start.grant.gpus) node_ranks.gpus.push_back(gpus_.at(gpu));
    std::size_t rank = 0;
    for (auto& session : agent_.launch(start, node_ranks, from, *group)) {
      group->add(std::move(session),
                 TrialLog(context_.directory, context_.console, logs_, start, rank++));
    }
  }

  void carry_out(const command::Reply& reply) {
    const auto group = groups_.find(reply.trial);
    if (group != groups_.end()) group->second->reply(reply);
  }

  void carry_out(const command::KillTrial& kill) {
    agent_.cancel(kill.trial);
    const auto group = groups_.find(kill.trial);
    if (group != groups_.end()) group->second->kill();
  }

  void carry_out(const command::KeepSnapshot& keep) { agent_.store().keep(keep); }
  void carry_out(command::WriteCheckpoint write) { agent_.write(std::move(write), context_.emit); }
  void carry_out(const command::DiscardCheckpoint& discard) {
    agent_.store().discard(discard.handle);
  }
  void carry_out(const command::DeleteCheckpoint& deletion) {
    delete_checkpoint(agent_.store(), context_.directory, context_.console, deletion);
  }
  void carry_out(const command::RecordError& record) {
    record_error(agent_.store(), context_.directory, context_.console, record);
  }

  ExecutorContext context_;
  LogOptions logs_;
  TimeLimits limits_;
  std::vector<std::string> gpus_;
  StallDetector stall_detector_;
  NodeAgent agent_;
  std::map<std::size_t, std::shared_ptr<TrialGroup>> groups_;
  std::vector<std::shared_ptr<TrialGroup>> ended_groups_;
};

}  // namespace

Machine::Machine(const Value& declared) {
  const std::vector<std::string> real = allowed_gpus();
  Value amounts =
      Value::Map{{"CPU", allowed_cpus()}, {"GPU", real.size()}, {"memory", allowed_memory_bytes()}};
  for (const auto& [name, amount] : declared.map()) amounts.set(name, amount);
  is_granted =
      std::getenv("SLURM_JOB_GPUS") != nullptr || std::getenv("SLURM_STEP_GPUS") != nullptr;
  capacity = NodeResources(Resources(amounts)).capacity();
  // Fake GPUs take turns on the real ones, so that no trial sees a device outside the allocation.
  gpus.resize(static_cast<std::size_t>(capacity.units("GPU") / Resources::kUnit));
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    gpus[i] = real.empty() ? std::to_string(i) : real[i % real.size()];
  }
}

ExecutorSpec local_executor_spec(const Machine& machine, TemplateProgram program) {
  const auto options =
      std::make_shared<NodeAgent::Options>(NodeAgent::Options{std::move(program), machine.gpus});
  ResourcePool pool(machine.capacity);
  if (machine.is_granted) pool.mark_granted();
  return {std::move(pool), [options](const ExecutorContext& context) {
            return std::make_unique<LocalExecutor>(context, std::move(*options));
          }};
}

}  // namespace waypost
