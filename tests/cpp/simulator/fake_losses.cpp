#include <iostream>

#include "experiment/repair.h"
#include "experiment/stored_trials.h"
#include "simulator/fake_world.h"
#include "store/restore.h"

namespace waypost {

FakeWorld::Image FakeWorld::take_image() {
  Image image;
  walk_tree(fs_, directory_.path(), [&](const std::string& relative, const FileInfo& info) {
    const std::string path = join_path(directory_.path(), relative);
    if (info.kind == FileKind::kFile) image[path] = contents_of(fs_, path);
    return true;
  });
  return image;
}

// A copy has the journal and each trial's directory from one of two moments.
void FakeWorld::make_copy() {
  if (!earlier_image_) {
    earlier_image_ = take_image();
    return;
  }
  end_process();
  std::vector<std::string> parts{directory_.journal_path()};
  for (const std::string& trial : fs_.list(directory_.trial_path(""))) {
    parts.push_back(directory_.trial_path(trial));
  }
  for (const std::string& part : parts) {
    if (chance(0.5)) continue;
    remove_tree(fs_, part);
    for (const auto& [path, bytes] : *earlier_image_) {
      // Retention may delete a checkpoint while it is being copied.
      const bool is_missed = path.ends_with("/model") && chance(0.05);
      if (path.starts_with(part + "/") && !is_missed) put_file(fs_, path, bytes);
    }
  }
  open_after_loss();
}

void FakeWorld::damage_journal() {
  end_process();
  const std::vector<std::string> segments = list_segments(fs_, directory_.journal_path());
  const std::string path =
      join_path(directory_.journal_path(), segments[random_.below(segments.size())]);
  std::string bytes = contents_of(fs_, path);
  if (chance(0.1)) {
    remove_tree(fs_, directory_.journal_path());
  } else if (chance(0.1) || bytes.empty()) {
    fs_.remove(path);
  } else {
    const std::size_t start = random_.below(bytes.size());
    const std::size_t length = 1 + random_.below(chance(0.5) ? 10 : 4000);
    std::ranges::fill_n(bytes.begin() + static_cast<std::ptrdiff_t>(start),
                        static_cast<std::ptrdiff_t>(std::min(length, bytes.size() - start)), '\0');
    put_file(fs_, path, bytes);
  }
  if (options_.prints_facts) std::cout << "-- damaged " << path << '\n';
  const Image before = take_image();
  for (const std::string& note : repair_experiment(directory_, clock_, {identity()}, {})) {
    if (options_.prints_facts) std::cout << "-- " << note << '\n';
  }
  const Image after = take_image();
  require(std::ranges::includes(after, before), "a repair changes and deletes nothing");
  open_after_loss();
}

void FakeWorld::open_after_loss() {
  if (options_.prints_facts) std::cout << "-- opening after a loss\n";
  std::map<std::string, TrialCheckpoint> newest_sound;
  const StoredTrials stored(directory_);
  for (const auto& [trial, names] : stored.listing()) {
    for (const StoredCheckpoint& each : stored.checkpoints(trial)) {
      const std::string path = join_path(directory_.trial_path(trial), each.entry.name);
      if (!error_of([&] { verify_checkpoint(fs_, path, 1); })) newest_sound[trial] = each.entry;
    }
  }
  ++losses_;
  earlier_image_.reset();
  pinned_.clear();
  answers_.clear();
  newest_written_.clear();
  open();
  for (const auto& [id, newest] : newest_sound) {
    const auto trial = std::ranges::find(state().trials(), id, &Trial::id);
    require(trial != state().trials().end(), "a trial with a sound checkpoint is known");
    require(trial->generation() >= newest.generation, "a sound checkpoint's generation is known");
    if (trial->ended() || trial->generation() > newest.generation) continue;
    // Any later one is damaged, and is passed over when the trial starts.
    require(std::ranges::count(trial->checkpoints, newest.name, &TrialCheckpoint::name) == 1,
            "a trial resumes from its newest sound checkpoint");
    newest_written_[{trial->index, newest.generation}] = newest.name;
  }
}

}  // namespace waypost
