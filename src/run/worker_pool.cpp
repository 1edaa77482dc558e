#include "run/worker_pool.h"

#include <csignal>

#include "base/fail.h"

namespace waypost {

Value WorkerKind::variables() const {
  Value::Map variables{{"CUDA_VISIBLE_DEVICES", gpus}};
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
                           "NUMEXPR_NUM_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"}) {
    variables.emplace_back(name, std::to_string(threads));
  }
  return variables;
}

WorkerPool::WorkerPool(Poller& poller, Console& console, TemplateProgram program,
                       std::string all_gpus, bool reuse)
    : poller_(poller),
      console_(console),
      program_(std::move(program)),
      all_gpus_(std::move(all_gpus)),
      reuse_(reuse) {}

WorkerProcess& WorkerPool::acquire(const WorkerKind& kind) {
  const TemplateKey key{kind.threads, !kind.gpus.empty()};
  Entry* entry = find_idle(key, reuse_ ? std::optional(kind) : std::nullopt);
  if (entry == nullptr) {
    retire_idle();
    entry = &launch(key, kind);
  }
  entry->kind = kind;
  // The next trial's fork then happens while this one runs.
  if (!reuse_ && template_for(key).forks()) launch(key, std::nullopt);
  return *entry->process;
}

WorkerPool::Entry* WorkerPool::find_idle(const TemplateKey& key,
                                         const std::optional<WorkerKind>& kind) {
  for (auto& [id, entry] : workers_) {
    if (entry.is_idle() && entry.source == key && entry.kind == kind) return &entry;
  }
  return nullptr;
}

// A warm worker of another kind may hold memory on a GPU that is now someone else's.
void WorkerPool::retire_idle() {
  std::vector<std::size_t> idle;
  for (const auto& [id, entry] : workers_) {
    if (entry.is_idle() && entry.kind) idle.push_back(id);
  }
  for (const std::size_t id : idle) kill(id);
}

WorkerPool::Entry& WorkerPool::launch(const TemplateKey& key,
                                      const std::optional<WorkerKind>& kind) {
  TemplateProcess& source = template_for(key);
  const std::size_t id = ++next_worker_;
  auto process =
      std::make_unique<WorkerProcess>(poller_, id, [&source] { source.launch_settled(); });
  source.launch(id, kind ? kind->variables() : Value::Map(), process->take_ends());
  return workers_[id] = {std::move(process), key, kind};
}

TemplateProcess& WorkerPool::template_for(const TemplateKey& key) {
  if (const auto found = templates_.find(key); found != templates_.end()) return *found->second;
  const auto on_ready = [this](const std::string& spawn_reason) {
    if (spawn_reason.empty() || std::exchange(explained_spawning_, true)) return;
    console_.notice(
        text("Each trial starts a new interpreter rather than a fork, because {}. To "
             "start trials faster, move that into the trainable or set reuse_actors=True.",
             spawn_reason));
  };
  const WorkerKind kind{key.first, key.second ? all_gpus_ : ""};
  auto started = std::make_unique<TemplateProcess>(
      poller_, program_, kind.variables(),
      TemplateProcess::Callbacks{
          on_ready, [this](std::size_t id, const Ending& ending) { on_worker_ended(id, ending); },
          [this, key] { on_template_died(key); }});
  return *(templates_[key] = std::move(started));
}

void WorkerPool::kill(std::size_t worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || std::exchange(found->second.dying, true)) return;
  if (templates_.at(found->second.source)->kill(worker)) return;
  workers_.extract(found).mapped().process->end({"was cancelled"});
}

void WorkerPool::on_worker_ended(std::size_t worker, const Ending& ending) {
  const auto node = workers_.extract(worker);
  if (!node) return;
  const Entry& entry = node.mapped();
  entry.process->end(ending);
  if (!entry.process->is_ready()) templates_.at(entry.source)->launch_settled();
}

void WorkerPool::on_template_died(TemplateKey key) {
  TemplateProcess& dead = *templates_.at(key);
  if (!dead.is_ready()) {
    fail(ErrorKind::kRuntime, "The trainable could not be loaded in a new process:\n{}",
         dead.last_output());
  }
  std::vector<std::size_t> orphans;
  for (const auto& [id, entry] : workers_) {
    if (entry.source != key) continue;
    if (entry.process->is_ready()) ::kill(-static_cast<pid_t>(entry.process->pid()), SIGKILL);
    orphans.push_back(id);
  }
  for (const std::size_t id : orphans) {
    workers_.extract(id).mapped().process->end(
        {"ended because its parent process was killed", true});
  }
  templates_.erase(key);
}

}  // namespace waypost
