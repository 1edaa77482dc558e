#include "cluster/agent_server.h"

#include "cluster/driver_store.h"
#include "cluster/wire.h"
#include "fs/files.h"

namespace waypost {
namespace {

constexpr double kTickSeconds = 0.1;
constexpr double kPulseSeconds = 2;
constexpr double kLastWordsSeconds = 5;
constexpr std::string_view kInitialCheckpointName = "initial_checkpoint";

}  // namespace

AgentServer::AgentServer(Options options)
    : options_(std::move(options)),
      fs_(local_filesystem(), [this](const Error& error) { return disk_monitor_.wait(error); }),
      link_(
          poller_, std::move(options_.input), std::move(options_.output),
          [this](Value order, std::string bytes) {
            apply_command(std::move(order), std::move(bytes));
          },
          [this](const std::string& /*problem*/) { is_orphaned_ = true; }),
      driver_(options_.is_shared ? nullptr
                                 : std::make_shared<Bucket>(
                                       std::make_unique<DriverStore>(calls_, fs_), system_clock(),
                                       options_.path, "the controller's directory")),
      directory_(fs_, options_.path, options_.bucket ? options_.bucket : driver_),
      store_(fs_, system_clock(), options_.path, {[this] { calls_.call("guard"); }, [] {}}),
      lacks_initial_checkpoint_(driver_ && options_.settings.has_initial_checkpoint) {}

void AgentServer::run() {
  const std::optional<Error> error = error_of([this] { serve(); });
  if (error) link_.send(Value::Map{{"op", "fatal"}, {"error", wire::encode(error)}});
  calls_.close();
  cancel_retries();
  agent_.reset();
  if (!is_orphaned_) link_.flush(kLastWordsSeconds);
}

void AgentServer::serve() {
  if (Bucket* bucket = directory_.bucket()) {
    make_directories(fs_, join_path(options_.path, kTrialsName));
    sweep_leases(fs_, options_.path);
    store_.mirror_to(*bucket, options_.cache_bytes);
    bucket->on_outage([this](const std::string& news) { console_.notice(news); });
    // The controller has reached it, so a failure is an outage and not a wrong name.
    bucket->presume_reachable();
  }
  disk_monitor_.retry_until(INFINITY);
  agent_.emplace(poller_, console_, disk_monitor_, directory_, store_, options_.settings,
                 std::move(options_.agent));
  for (double next_tick = 0; !is_orphaned_; ended_.clear()) {
    if (const double now = system_clock().steady(); now >= next_tick) {
      next_tick = now + kTickSeconds;
      tick(now);
    }
    if (is_dismissed_ && agent_->idle() && !agent_->workers().any_cleaning_up()) return;
    poller_.poll(kTickSeconds);
  }
}

void AgentServer::tick(double now) {
  const std::set<std::size_t> waiting = agent_->tick(now, stall_detector_.stalled(now));
  if (!waiting.empty() || now - pulsed_at_ >= kPulseSeconds) {
    pulsed_at_ = now;
    link_.send(Value::Map{{"op", "pulse"}, {"waiting", Value::list_of(waiting)}});
  }
  disk_monitor_.problem();
  Value report = Value::Map();
  console_.take(report);
  for (const Value& notice : report.at("notices").list()) {
    link_.send(Value::Map{{"op", "notice"}, {"text", notice}});
  }
  for (const auto& [trial, attempt] : attempts_) {
    attempt->push_files_if_due(now, options_.settings.sync.period_s);
  }
}

void AgentServer::cancel_retries() {
  disk_monitor_.retry_until(0);
  if (options_.bucket) options_.bucket->cancel_retries();
}

void AgentServer::apply_command(Value order, std::string bytes) {
  const std::string op = order.at("op").string();
  BackgroundStore& store = agent_->store();
  if (op == "answer") {
    calls_.on_answer(std::move(order), std::move(bytes));
  } else if (op == "start") {
    auto [trial, seats] = wire::decode_start(std::move(order));
    start(std::move(trial), std::move(seats));
  } else if (op == "write") {
    write(std::move(order));
  } else if (op == "hand_over") {
    hand_over(std::move(order));
  } else if (op == "discard") {
    store.discard(order.at("handle").count());
  } else if (op == "forget") {
    const std::string path =
        join_path(directory_.trial_path(order.at("directory").string()), order.at("name").string());
    store.run([this, path] { store_.forget(path); }, [](const auto& /*error*/) {});
  } else if (op == "hurry") {
    cancel_retries();
  } else if (op == "exit") {
    is_dismissed_ = true;
    agent_->workers().retire_idle();
  } else if (const auto found = attempts_.find(order.at("trial").count());
             found != attempts_.end()) {
    found->second->apply_command(order);
  }
}

void AgentServer::start(command::StartTrial start, Seats seats) {
  const std::size_t trial = start.trial;
  std::shared_ptr<TrialFileSync> files;
  if (driver_ && options_.settings.sync.trial_files) {
    files = std::make_shared<TrialFileSync>(directory_, console_,
                                            directory_.trial_path(start.directory));
  }
  std::function<void()> chore;
  if (lacks_initial_checkpoint_) chore = [this] { fetch_initial_checkpoint(); };
  attempts_[trial] = std::make_unique<HostedAttempt>(
      link_, *agent_, std::move(start), std::move(seats), std::move(files),
      [this, trial] { ended_.push_back(std::move(attempts_.extract(trial).mapped())); });
  attempts_[trial]->begin(chore);
}

void AgentServer::fetch_initial_checkpoint() {
  const std::scoped_lock lock(initial_mutex_);
  if (!lacks_initial_checkpoint_) return;
  Mirror(fs_, *driver_).fetch(join_path(options_.path, kInitialCheckpointName), true);
  lacks_initial_checkpoint_ = false;
}

void AgentServer::hand_over(Value order) {
  const std::uint64_t handle = order.at("handle").count();
  order.set("op", "handed_over");
  agent_->store().hand_over(
      handle, [this, order](const std::string& name, const std::optional<Error>& error) {
        Value answer = order;
        answer.set("name", name);
        answer.set("error", wire::encode(error));
        link_.send(std::move(answer));
      });
}

void AgentServer::write(Value order) {
  command::WriteCheckpoint write{order.at("trial").count(), order.at("directory").string(),
                                 order.at("checkpoint").count(), order.at("handle").count(),
                                 order.take("about")};
  BackgroundStore& store = agent_->store();
  std::vector<std::string> handed_over;
  for (const Value& part : order.at("parts").list()) {
    const Value& held = part.list().at(1);
    if (held.is_string()) {
      handed_over.push_back(join_path(join_path(options_.path, kStagingName), held.string()));
    }
    store.join(write.handle, held.is_string() ? store.hold({handed_over.back()}) : held.count(),
               part.list().at(0).count());
  }
  const auto attempt = attempts_.find(write.trial);
  const bool pushes = attempt != attempts_.end() && options_.settings.sync.on_checkpoint;
  const auto tell = [this](Event outcome) { link_.send(wire::encode(std::move(outcome))); };
  store.run(
      [this, handed_over, files = pushes ? attempt->second->files() : nullptr] {
        if (files) files->push(false);
        Mirror* mirror = store_.mirror();
        if (mirror == nullptr) return;
        for (const std::string& part : handed_over) {
          if (!mirror->fetch(part)) fail(ErrorKind::kStorage, "The part {} has gone.", part);
          mirror->remove(part);
        }
      },
      [this, write = std::move(write), tell](const std::optional<Error>& error) {
        if (!error) {
          agent_->write(write, tell);
          return;
        }
        agent_->store().discard(write.handle);
        tell(event::WriteFailed{write.trial, error->what()});
      });
}

}  // namespace waypost
