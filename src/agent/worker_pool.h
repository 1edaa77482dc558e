#pragma once

#include <map>
#include <memory>

#include "agent/template_process.h"
#include "agent/worker_process.h"
#include "experiment/console.h"
#include "state/agent_settings.h"

namespace waypost {

// What a process must be started with, and cannot change once it has computed something.
struct WorkerKind {
  std::size_t threads = 1;
  std::string gpus;  // For CUDA_VISIBLE_DEVICES.
  // Libraries cache a process's place among the ranks: DTensor would save the wrong slices.
  std::size_t rank = 0;
  std::size_t ranks = 1;

  Value variables() const;
  bool operator==(const WorkerKind&) const = default;
};

// One machine's templates, and the workers that they start.
class WorkerPool {
 public:
  // `all_gpus` is what a template for GPU trials may see. If a template cannot load the trainable,
  // the poller's callback throws.
  WorkerPool(Poller& poller, Console& console, TemplateProgram program, std::string all_gpus,
             Reuse reuse);

  // A worker without a listener. It may still be starting.
  WorkerProcess& acquire(const WorkerKind& kind);
  // The listener hears of its end, possibly before this returns.
  void kill(std::size_t worker);
  // For a worker that is not ready: whether it may be waiting for the trainable's imports.
  bool may_be_importing(std::size_t worker, double steady_time) const;
  // Ends the idle workers that have run a trial.
  void retire_idle();
  bool any_cleaning_up() const;

 private:
  using TemplateKey = std::pair<std::size_t, bool>;  // Threads, and whether it has GPUs.
  struct Entry {
    std::unique_ptr<WorkerProcess> process;
    TemplateKey source;
    std::optional<WorkerKind> kind;  // Empty for a spare, which can still become any.
    double launched_at = 0;          // A steady time.
    bool dying = false;
    double clean_up_until = 0;  // A steady time.

    bool is_idle() const { return !dying && process->listener() == nullptr; }
  };

  TemplateProcess& template_for(const TemplateKey& key);
  Entry& launch(const TemplateKey& key, const std::optional<WorkerKind>& kind);
  Entry* find_idle(const TemplateKey& key, const std::optional<WorkerKind>& kind);
  void on_worker_ended(std::size_t worker, const ProcessExit& ending);
  void on_template_died(TemplateKey key);
  void fail_unless_worth_reloading(TemplateProcess& dead);

  Poller& poller_;
  Console& console_;
  TemplateProgram program_;
  std::string all_gpus_;
  Reuse reuse_;
  bool explained_spawning_ = false;
  std::size_t killed_loads_ = 0;  // In a row.
  std::size_t next_worker_ = 0;
  std::map<std::size_t, Entry> workers_;
  // After the workers, so that their processes are killed before their channels close.
  std::map<TemplateKey, std::unique_ptr<TemplateProcess>> templates_;
};

}  // namespace waypost
