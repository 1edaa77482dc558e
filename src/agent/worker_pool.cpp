#include "agent/worker_pool.h"

#include <algorithm>
#include <csignal>

#include "base/clock.h"
#include "base/fail.h"

namespace waypost {
namespace {

constexpr double kCleanUpSeconds = 10;
// Frameworks take minutes to load from a cold network filesystem.
constexpr double kImportSeconds = 600;
constexpr double kQuietLoadSeconds = 60;
constexpr std::size_t kMaxKilledLoads = 3;

}  // namespace

Value WorkerKind::variables(GpuVendor vendor) const {
  Value::Map variables = gpu_variables(vendor, gpus);
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
                           "NUMEXPR_NUM_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"}) {
    variables.emplace_back(name, std::to_string(threads));
  }
  return variables;
}

WorkerPool::WorkerPool(Poller& poller, Console& console, TemplateProgram program,
                       std::string all_gpus, Reuse reuse)
    : poller_(poller),
      console_(console),
      program_(std::move(program)),
      all_gpus_(std::move(all_gpus)),
      reuse_(reuse) {}

WorkerProcess& WorkerPool::acquire(const WorkerKind& kind) {
  const TemplateKey key{kind.threads, !kind.gpus.empty()};
  Entry* entry = find_idle(key, reuse_ != Reuse::kNone ? std::optional(kind) : std::nullopt);
  if (entry == nullptr) {
    // A warm worker of another kind may hold memory on a GPU that is now someone else's.
    retire_idle();
    entry = &launch(key, kind);
  }
  entry->kind = kind;
  // A spare is forked now, so that the next trial does not wait for its fork.
  if (reuse_ == Reuse::kNone && template_for(key).forks()) launch(key, std::nullopt);
  return *entry->process;
}

WorkerPool::Entry* WorkerPool::find_idle(const TemplateKey& key,
                                         const std::optional<WorkerKind>& kind) {
  for (auto& [id, entry] : workers_) {
    if (entry.is_idle() && entry.source == key && entry.kind == kind) return &entry;
  }
  return nullptr;
}

bool WorkerPool::may_be_importing(std::size_t worker, double steady_time) const {
  const auto found = workers_.find(worker);
  return found != workers_.end() && !templates_.at(found->second.source)->forks() &&
         steady_time - found->second.launched_at < kImportSeconds;
}

void WorkerPool::note_slow_load(double steady_time) {
  for (const auto& [key, source] : templates_) {
    if (source->is_ready() || steady_time - source->started_at() < kQuietLoadSeconds) continue;
    if (std::exchange(noted_slow_load_, true)) return;
    console_.notice(std::string(trim(
        text("Trials have waited {:g} s for a new process to import the trainable's modules.\n{}",
             kQuietLoadSeconds, source->last_output()))));
  }
}

void WorkerPool::retire_idle() {
  std::vector<std::size_t> idle;
  for (const auto& [id, entry] : workers_) {
    if (entry.is_idle() && entry.kind) idle.push_back(id);
  }
  for (const std::size_t id : idle) {
    if (reuse_ != Reuse::kInstance) {
      kill(id);
      continue;
    }
    Entry& entry = workers_.at(id);
    entry.is_ending = true;
    entry.clean_up_until = system_clock().steady() + kCleanUpSeconds;
    entry.process->send(Value::Map{{"op", "exit"}, {"seconds", kCleanUpSeconds}});
  }
}

bool WorkerPool::any_cleaning_up() const {
  return std::ranges::any_of(workers_, [now = system_clock().steady()](const auto& each) {
    return now < each.second.clean_up_until;
  });
}

WorkerPool::Entry& WorkerPool::launch(const TemplateKey& key,
                                      const std::optional<WorkerKind>& kind) {
  TemplateProcess& source = template_for(key);
  const std::size_t id = ++next_worker_;
  auto process =
      std::make_unique<WorkerProcess>(poller_, id, [&source] { source.on_launch_finished(); });
  source.launch(id, kind ? kind->variables(vendor_) : Value::Map(),
                [launched = process.get()] { return launched->take_ends(); });
  return workers_[id] = {std::move(process), key, kind, system_clock().steady()};
}

TemplateProcess& WorkerPool::template_for(const TemplateKey& key) {
  if (const auto found = templates_.find(key); found != templates_.end()) return *found->second;
  const auto on_ready = [this](const std::string& spawn_reason) {
    consecutive_killed_loads_ = 0;
    if (spawn_reason.empty() || std::exchange(explained_spawning_, true)) return;
    console_.notice(
        text("Each {} starts a new interpreter rather than a fork, because {}. To "
             "start trials faster, move that into the trainable{}.",
             reuse_ == Reuse::kNone ? "trial" : "worker", spawn_reason,
             reuse_ == Reuse::kNone ? " or set reuse_actors=True" : ""));
  };
  const WorkerKind kind{key.first, key.second ? all_gpus_ : ""};
  auto started = std::make_unique<TemplateProcess>(
      poller_, program_, kind.variables(vendor_),
      TemplateProcess::Callbacks{on_ready,
                                 [this](std::size_t id, const ProcessExit& process_exit) {
                                   on_worker_ended(id, process_exit);
                                 },
                                 [this, key] { on_template_died(key); }});
  return *(templates_[key] = std::move(started));
}

void WorkerPool::kill(std::size_t worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || std::exchange(found->second.is_ending, true)) return;
  if (templates_.at(found->second.source)->kill(worker)) return;
  workers_.extract(found).mapped().process->end({"was cancelled"});
}

void WorkerPool::on_worker_ended(std::size_t worker, const ProcessExit& process_exit) {
  const auto node = workers_.extract(worker);
  if (!node) return;
  const Entry& entry = node.mapped();
  entry.process->end(process_exit);
  if (!entry.process->is_ready()) templates_.at(entry.source)->on_launch_finished();
}

std::string WorkerPool::advice_on(std::string_view failure) {
  const std::string advice = memory_kills_.advice(failure);
  return advice.empty() ? limit_advice(failure) : advice;
}

// A kill from outside may have nothing to do with the trainable, so the load is retried a few
// times.
void WorkerPool::fail_unless_worth_reloading(TemplateProcess& dead) {
  const std::optional<siginfo_t> signal = dead.fatal_signal();
  const bool is_from_outside =
      signal && (signal->si_status == SIGKILL || process_exit_of(*signal).interrupted);
  if (is_from_outside && ++consecutive_killed_loads_ < kMaxKilledLoads) return;
  const std::string message =
      text("The trainable could not be loaded in a new process{}\n{}",
           signal ? text(", which {}.", process_exit_of(*signal).how) : ":", dead.last_output());
  fail(ErrorKind::kRuntime, "{}", trim(text("{}\n{}", message, advice_on(message))));
}

void WorkerPool::on_template_died(TemplateKey key) {
  TemplateProcess& dead = *templates_.at(key);
  if (!dead.is_ready()) fail_unless_worth_reloading(dead);
  std::vector<std::size_t> orphans;
  for (const auto& [id, entry] : workers_) {
    if (entry.source != key) continue;
    if (entry.process->is_ready()) ::kill(-static_cast<pid_t>(entry.process->pid()), SIGKILL);
    orphans.push_back(id);
  }
  for (const std::size_t id : orphans) {
    workers_.extract(id).mapped().process->end(
        {.how = "ended because its parent process was killed", .interrupted = true});
  }
  templates_.erase(key);
}

}  // namespace waypost
