#include "waypost/checkpoint_manager.h"

#include <iostream>

#include "fs/files.h"
#include "manager/manager.h"
#include "os/machine.h"
#include "tensorflow/relocation.h"

namespace waypost {
namespace {

void print_notice(const std::string& notice) {
  if (!notice.empty()) std::cerr << "waypost: " << notice << '\n';
}

std::string resolved(const std::filesystem::path& path) {
  if (path.empty()) refuse("Expected a directory's path, not an empty one.");
  const std::filesystem::path normal = std::filesystem::absolute(path).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

Value settings_of(const std::optional<Retention>& retention) {
  if (!retention) return {};
  return Value::Map{{"num_to_keep", retention->num_to_keep},
                    {"max_bytes", retention->max_bytes},
                    {"score_attribute", retention->score_attribute},
                    {"score_order", retention->lower_is_better ? "min" : "max"}};
}

}  // namespace

struct CheckpointManager::Engine : Manager {
  using Manager::Manager;

  void print_notices() {
    for (const std::string& notice : store().take_notices()) print_notice(notice);
  }

  std::optional<Checkpoint> choose(ManagedStore::Order order) {
    wait(on_wait);
    std::optional<ManagedStore::Chosen> chosen = store().choose(order, allowed_cpus());
    print_notices();
    if (!chosen) return std::nullopt;
    return Checkpoint{chosen->path, std::move(chosen->reading)};
  }

  // A wait repeats its reason, which is printed only when it changes.
  OnWait on_wait = [last = std::string()](const std::string& reason) mutable {
    if (!reason.empty() && std::exchange(last, reason) != reason) print_notice(reason);
  };
};

CheckpointManager::CheckpointManager(const std::filesystem::path& directory,
                                     const std::optional<Retention>& retention)
    : engine_(std::make_unique<Engine>(local_filesystem(), system_clock(), resolved(directory),
                                       ManagedStore::Options{settings_of(retention)})) {}

CheckpointManager::~CheckpointManager() {
  const std::optional<Error> error = error_of([this] {
    engine_->release(engine_->on_wait);
    engine_->throw_failure();
  });
  engine_->print_notices();
  if (error) print_notice(error->what());
}

std::filesystem::path CheckpointManager::staging_dir() {
  engine_->throw_failure();
  engine_->claim(engine_->on_wait);
  return make_user_staging_directory(local_filesystem(), engine_->store().root());
}

void CheckpointManager::save(const std::filesystem::path& directory, const Metrics& metrics) {
  const std::string source = resolved(directory);
  if (!is_directory(local_filesystem(), source)) {
    refuse("{} is not a directory. Save the directory that holds the checkpoint's files.", source);
  }
  const std::optional<Objective> objective = engine_->store().policy().objective();
  if (objective && !metrics.contains(objective->metric)) {
    print_notice(text("A checkpoint has no '{}', the score_attribute, so it ranks last.",
                      objective->metric));
  }
  engine_->save({.directory = source, .on_staged = make_tensorflow_states_relative},
                {.metrics = Value::Map(metrics.begin(), metrics.end())},
                Manager::Storage::kPersistent, engine_->on_wait);
  engine_->print_notices();
}

void CheckpointManager::wait() { engine_->wait(engine_->on_wait); }

std::optional<Checkpoint> CheckpointManager::latest() {
  return engine_->choose(ManagedStore::Order::kNewest);
}

std::optional<Checkpoint> CheckpointManager::best() {
  return engine_->choose(ManagedStore::Order::kBest);
}

}  // namespace waypost
