#include <bit>
#include <cstring>

#include "fs/files.h"
#include "simulator/fake_world.h"

namespace waypost {
namespace {

constexpr std::string_view kModelFile = "model";
// The file is padded, so that a checkpoint with its manifest takes a little more than this.
constexpr std::size_t kModelBytes = 10'000;
// A commit makes about this many changes to the filesystem, and a deletion fewer.
constexpr std::size_t kMostChanges = 16;

}  // namespace

void FakeWorld::advance_write() {
  const auto picked = writes_.begin() + static_cast<std::ptrdiff_t>(random_.below(writes_.size()));
  const command::WriteCheckpoint write = std::move(*picked);
  writes_.erase(picked);
  const Model model = pending_checkpoints_.at(write.handle);
  pending_checkpoints_.erase(write.handle);
  if (fault(options_.write_failure_chance)) {
    controller_->handle(event::WriteFailed{write.trial, "The disk failed."}, now());
    return;
  }
  require(write.about["iteration"] == model.step, "a checkpoint has its own iteration");
  Commit commit;
  run_or_die([&] {
    std::string bytes(kModelBytes, 0);
    std::memcpy(bytes.data(), &model, sizeof model);
    const CheckpointSource source{.files = {{std::string(kModelFile), bytes}}};
    const std::string parent = directory_.trial_path(write.directory);
    fs_.make_directory(parent);
    commit = experiment_->store().commit({stage_files(fs_, directory_.path(), source, nullptr)},
                                         parent, write.checkpoint, write.about);
  });
  if (is_dead_) {
    interrupted_write_ = write;
    return;
  }
  require(losses_ > 0 || commit.name == checkpoint_name(write.checkpoint), "a name is used once");
  scan_disk(write.directory);
  newest_written_[{write.trial, write.about["generation"].count()}] = commit.name;
  controller_->handle(event::Written{write.trial, commit.name, commit.footprint, 0.05}, now());
}

void FakeWorld::note_if_written(const command::WriteCheckpoint& write) {
  if (write.trial >= state().trials().size()) return;
  std::string name = checkpoint_name(write.checkpoint);
  if (losses_ > 0) {  // A copy may have left part of a checkpoint under that name.
    const TrialCheckpoint* adopted = state().trial(write.trial).find_checkpoint(write.checkpoint);
    name = adopted != nullptr ? adopted->name : "";
  }
  if (!disk_.contains({write.directory, name})) return;
  newest_written_[{write.trial, write.about["generation"].count()}] = name;
}

void FakeWorld::delete_checkpoint(const command::DeleteCheckpoint& deletion) {
  run_or_die([&] { experiment_->delete_checkpoint(deletion); });
  scan_disk(deletion.directory);
}

// Runs `change`, and perhaps kills the process at one of its calls to the filesystem.
void FakeWorld::run_or_die(const std::function<void()>& change) {
  if (!fault(options_.kill_chance * 4)) {
    change();
    return;
  }
  fs_.before_change = [this, left = random_.below(kMostChanges)](std::string_view call,
                                                                 const std::string& path) mutable {
    is_dead_ = is_dead_ || left-- == 0;
    if (is_dead_) fail_storage(call, path, ECANCELED);
    return true;
  };
  const std::optional<Error> error = error_of(change);
  fs_.before_change = nullptr;
  require(is_dead_ || !error, "a change succeeds unless it is killed");
}

FakeWorld::Model FakeWorld::load(const Key& key) {
  const std::string path = join_path(directory_.trial_path(key.first), key.second);
  experiment_->store().verify(path, 1);
  std::array<char, sizeof(Model)> bytes{};
  read_file(fs_, join_path(path, kModelFile), kModelBytes)->copy(bytes.data(), bytes.size());
  return std::bit_cast<Model>(bytes);
}

void FakeWorld::scan_disk(const std::string& trial) {
  std::erase_if(disk_, [&](const Key& key) { return key.first == trial; });
  for (std::string& name : fs_.list(directory_.trial_path(trial))) {
    disk_.emplace(trial, std::move(name));
  }
}

}  // namespace waypost
