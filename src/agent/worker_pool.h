#pragma once

#include <map>
#include <memory>

#include "agent/template_process.h"
#include "agent/worker_process.h"
#include "experiment/console.h"
#include "os/gpus.h"
#include "os/limits.h"
#include "state/agent_settings.h"

namespace waypost {

// The settings that a worker process cannot change once it has computed something. A worker is
// reused only for a trial of the same kind.
struct WorkerKind {
  std::size_t threads = 1;
  std::string gpus;  // The devices that it sees, separated by commas.
  // Libraries cache a process's rank. After a change, DTensor would save the wrong slices.
  std::size_t rank = 0;
  std::size_t ranks = 1;

  Value variables(GpuVendor vendor) const;
  bool operator==(const WorkerKind&) const = default;
};

// Owns one machine's templates and the workers that they start. The NodeAgent owns it, and the
// poller and the console must outlive it. Use it only on the poller's thread.
class WorkerPool {
 public:
  // `all_gpus` lists the devices that a template for GPU trials may see. If a template cannot load
  // the trainable, Poller::poll throws.
  WorkerPool(Poller& poller, Console& console, TemplateProgram program, std::string all_gpus,
             Reuse reuse);

  // Returns a worker that has no listener, and may still be starting.
  WorkerProcess& acquire(const WorkerKind& kind);
  // The worker's listener gets `on_ended`, possibly before this returns.
  void kill(std::size_t worker);
  // Returns whether a worker that is not ready may still be waiting for the trainable's imports.
  bool may_be_importing(std::size_t worker, double steady_time) const;
  // Gives a notice, once, if loading the trainable is taking long.
  void note_slow_load(double steady_time);
  // Ends the idle workers that have run a trial.
  void retire_idle();
  bool any_cleaning_up() const;
  GpuVendor vendor() const { return vendor_; }
  // Names the system's limit that a process's failure may be due to, or returns an empty string.
  std::string advice_on(std::string_view failure);

 private:
  // The number of threads, and whether the template sees GPUs.
  using TemplateKey = std::pair<std::size_t, bool>;
  struct Entry {
    std::unique_ptr<WorkerProcess> process;
    TemplateKey source;
    // It is empty for a spare worker, which has run nothing and can still become any kind.
    std::optional<WorkerKind> kind;
    double launched_at = 0;  // It is a steady time.
    bool is_ending = false;
    double clean_up_until = 0;  // It is a steady time.

    bool is_idle() const { return !is_ending && process->listener() == nullptr; }
  };

  TemplateProcess& template_for(const TemplateKey& key);
  Entry& launch(const TemplateKey& key, const std::optional<WorkerKind>& kind);
  Entry* find_idle(const TemplateKey& key, const std::optional<WorkerKind>& kind);
  void on_worker_ended(std::size_t worker, const ProcessExit& process_exit);
  void on_template_died(TemplateKey key);
  void fail_unless_worth_reloading(TemplateProcess& dead);

  Poller& poller_;
  Console& console_;
  TemplateProgram program_;
  std::string all_gpus_;
  GpuVendor vendor_ = gpu_vendor();
  Reuse reuse_;
  MemoryKillWatch memory_kills_;
  bool explained_spawning_ = false;
  bool noted_slow_load_ = false;
  std::size_t consecutive_killed_loads_ = 0;
  std::size_t next_worker_ = 0;
  std::map<std::size_t, Entry> workers_;
  // The templates are destroyed before the workers, so that the processes are killed before their
  // channels close.
  std::map<TemplateKey, std::unique_ptr<TemplateProcess>> templates_;
};

}  // namespace waypost
