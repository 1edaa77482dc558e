#include "cluster/agent_server.h"

#include "cluster/driver_store.h"
#include "cluster/wire.h"
#include "fs/files.h"
#include "os/limits.h"

namespace waypost {
namespace {

constexpr double kTickSeconds = 0.1;
constexpr double kHeartbeatSeconds = 2;
constexpr double kFinalFlushSeconds = 5;
constexpr std::string_view kInitialCheckpointName = "initial_checkpoint";

}  // namespace

AgentServer::AgentServer(Options options)
    : options_(std::move(options)),
      fs_(local_filesystem(), [this](const Error& error) { return disk_monitor_.wait(error); }),
      link_(
          poller_, std::move(options_.input), std::move(options_.output),
          [this](Value message, std::string bytes) {
            apply_command(std::move(message), std::move(bytes));
          },
          [this](const std::string& /*problem*/) { controller_has_gone_ = true; }),
      driver_bucket_(options_.is_shared
                         ? nullptr
                         : std::make_shared<Bucket>(std::make_unique<DriverStore>(rpc_, fs_),
                                                    system_clock(), options_.path,
                                                    "the controller's directory")),
      directory_(fs_, options_.path, options_.bucket ? options_.bucket : driver_bucket_),
      store_(fs_, system_clock(), options_.path,
             {[this] { rpc_.call("make_journal_durable"); }, [] {}}),
      lacks_initial_checkpoint_(driver_bucket_ && options_.settings.has_initial_checkpoint) {}

void AgentServer::run() {
  const std::optional<Error> error = error_of([this] { serve(); });
  if (error)
    link_.send(Value::Map{{"op", "fatal"},
                          {"error", wire::encode(std::optional(with_limit_advice(*error)))}});
  rpc_.close();
  cancel_retries();
  agent_.reset();
  if (!controller_has_gone_) link_.flush(kFinalFlushSeconds);
}

void AgentServer::serve() {
  const RaisedDescriptorLimit descriptor_limit;
  if (Bucket* bucket = directory_.bucket()) {
    make_directories(fs_, join_path(options_.path, kTrialsName));
    sweep_leases(fs_, options_.path);
    store_.mirror_to(*bucket, options_.cache_bytes);
    bucket->on_outage([this](const std::string& notice) { console_.notice(notice); });
    // The controller has reached the bucket, so a failure is an outage and not a wrong name.
    bucket->presume_reachable();
    bucket->set_timeout(options_.settings.sync.timeout_s);
  }
  if (!has_found_experiment_) {
    console_.notice("The bucket is out of reach, so trials here wait for it. " + options_.outage);
  }
  disk_monitor_.retry_until(INFINITY);
  agent_.emplace(poller_, console_, disk_monitor_, directory_, store_, options_.settings,
                 std::move(options_.agent));
  for (double next_tick = 0; !controller_has_gone_; ended_.clear()) {
    if (const double now = system_clock().steady(); now >= next_tick) {
      next_tick = now + kTickSeconds;
      tick(now);
    }
    if (exit_requested_ && agent_->idle() && !agent_->workers().any_cleaning_up()) return;
    poller_.poll(kTickSeconds);
  }
}

void AgentServer::tick(double now) {
  const std::set<std::size_t> waiting = agent_->tick(now, stall_detector_.stalled(now));
  if (!waiting.empty() || now - heartbeat_sent_at_ >= kHeartbeatSeconds) {
    heartbeat_sent_at_ = now;
    link_.send(Value::Map{{"op", "heartbeat"}, {"waiting", Value::list_of(waiting)}});
  }
  disk_monitor_.problem();  // The call queues a notice if the disk has space again.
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

void AgentServer::apply_command(Value message, std::string bytes) {
  const std::string op = message.at("op").string();
  BackgroundStore& store = agent_->store();
  if (op == "answer") {
    rpc_.on_answer(std::move(message), std::move(bytes));
  } else if (op == "start") {
    auto [trial, node_ranks] = wire::decode_start(std::move(message));
    start(std::move(trial), std::move(node_ranks));
  } else if (op == "write") {
    write(std::move(message));
  } else if (op == "hand_over") {
    hand_over(std::move(message));
  } else if (op == "discard") {
    store.discard(message.at("handle").count());
  } else if (op == "forget") {
    const std::string path = join_path(directory_.trial_path(message.at("directory").string()),
                                       message.at("name").string());
    store.run([this, path] { store_.forget(path); }, [](const auto& /*error*/) {});
  } else if (op == "cancel_retries") {
    cancel_retries();
  } else if (op == "exit") {
    exit_requested_ = true;
    agent_->workers().retire_idle();
  } else if (const auto found = attempts_.find(message.at("trial").count());
             found != attempts_.end()) {
    found->second->apply_command(message);
  }
}

void AgentServer::start(command::StartTrial start, NodeRanks node_ranks) {
  const std::size_t trial = start.trial;
  std::shared_ptr<TrialFileSync> files;
  if (driver_bucket_ && options_.settings.sync.trial_files) {
    files = std::make_shared<TrialFileSync>(directory_, console_,
                                            directory_.trial_path(start.directory));
  }
  std::function<void()> fetch_files;
  if (lacks_initial_checkpoint_ || !has_found_experiment_) {
    fetch_files = [this] {
      if (!has_found_experiment_) require_experiment_in_bucket();
      fetch_initial_checkpoint();
    };
  }
  attempts_[trial] = std::make_unique<HostedAttempt>(
      link_, *agent_, std::move(start), std::move(node_ranks), std::move(files),
      [this, trial] { ended_.push_back(std::move(attempts_.extract(trial).mapped())); });
  attempts_[trial]->begin(fetch_files);
}

void AgentServer::fetch_initial_checkpoint() {
  const std::scoped_lock lock(initial_mutex_);
  if (!lacks_initial_checkpoint_) return;
  Mirror(fs_, *driver_bucket_)
      .fetch(join_path(options_.path, kInitialCheckpointName), Mirror::Accept::kAlsoPlain);
  lacks_initial_checkpoint_ = false;
}

// Until the bucket has answered once, this node may have no route to it, or reach another store.
void AgentServer::require_experiment_in_bucket() {
  if (!directory_.holds_experiment()) {
    fail(ErrorKind::kStorage,
         "This node finds no experiment in {}. Every node must reach the same storage as the "
         "driver.",
         options_.bucket->url_of(options_.path));
  }
  has_found_experiment_ = true;
}

void AgentServer::hand_over(Value message) {
  const std::uint64_t handle = message.at("handle").count();
  message.set("op", "handed_over");
  agent_->store().hand_over(
      handle, [this, message](const std::string& name, const std::optional<Error>& error) {
        Value answer = message;
        answer.set("name", name);
        answer.set("error", wire::encode(error));
        link_.send(std::move(answer));
      });
}

void AgentServer::write(Value message) {
  command::WriteCheckpoint write{message.at("trial").count(), message.at("directory").string(),
                                 message.at("checkpoint").count(), message.at("handle").count(),
                                 message.take("about")};
  BackgroundStore& store = agent_->store();
  std::vector<std::string> handed_over;
  for (const Value& part : message.at("parts").list()) {
    const Value& held = part.list().at(1);
    if (held.is_string()) {
      handed_over.push_back(join_path(join_path(options_.path, kStagingName), held.string()));
    }
    store.join(write.handle, held.is_string() ? store.add({handed_over.back()}) : held.count(),
               part.list().at(0).count());
  }
  const auto attempt = attempts_.find(write.trial);
  const bool pushes = attempt != attempts_.end() && options_.settings.sync.on_checkpoint;
  const auto send_outcome = [this](Event outcome) { link_.send(wire::encode(std::move(outcome))); };
  store.run(
      [this, handed_over, files = pushes ? attempt->second->files() : nullptr] {
        if (files) files->push();
        Mirror* mirror = store_.mirror();
        if (mirror == nullptr) return;
        for (const std::string& part : handed_over) {
          if (!mirror->fetch(part)) {
            fail(ErrorKind::kStorage,
                 "Another rank's part of the checkpoint, {}, is missing from the storage.", part);
          }
          mirror->remove(part);
        }
      },
      [this, write = std::move(write), send_outcome](const std::optional<Error>& error) {
        if (!error) {
          agent_->write(write, send_outcome);
          return;
        }
        agent_->store().discard(write.handle);
        send_outcome(event::WriteFailed{write.trial, error->what()});
      });
}

}  // namespace waypost
