#include "experiment/adoption.h"

#include <algorithm>

#include "fs/files.h"
#include "state/ranking.h"
#include "store/restore.h"

namespace waypost {
namespace {

// Where one trial's directory differs from the journal.
struct Differences {
  std::vector<StoredCheckpoint> unlisted;
  std::vector<StoredCheckpoint> undeleted;  // The journal has dropped these.
  std::map<std::size_t, fact::DropReason> lost;
  // The one unlisted checkpoint is the one whose commit a kill interrupted.
  bool is_from_a_kill = false;
};

class DiskAdoption {
 public:
  DiskAdoption(Ledger& ledger, const ExperimentDirectory& directory, const StoredTrials& stored,
               Store& store, Backfill& backfill, Scrutiny scrutiny)
      : ledger_(ledger),
        state_(ledger.state()),
        directory_(directory),
        stored_(stored),
        store_(store),
        backfill_(backfill),
        is_thorough_(scrutiny == Scrutiny::kEverything) {}

  std::set<std::pair<std::size_t, std::size_t>> run() {
    for (const Trial& trial : state_.trials()) compare(trial);
    const std::size_t known = state_.trials().size();
    const std::size_t trials = trials_on_disk();
    if (!is_thorough_ && trials == known && !may_be_a_copy()) return {};
    for (const Trial& trial : state_.trials()) find_damage(trial);
    if (!is_thorough_ && trials == known && !has_lost_any() && !has_unlisted()) return {};

    ledger_.record(fact::Closed());
    backfill_.create_trials(trials);
    for (std::size_t index = known; index < trials; ++index) compare(state_.trial(index));
    // Retention may have dropped one trial's checkpoint for another's, so any loss brings all back.
    const bool restores_dropped = has_lost_any();
    for (const auto& [index, differences] : differences_) {
      adopt_all(state_.trial(index), differences, restores_dropped);
    }
    // The losses go last, so that after a kill the next owner still sees them.
    for (const auto& [index, differences] : differences_)
      drop_lost(state_.trial(index), differences);
    for (const Trial& trial : state_.trials()) {
      replace_lost_origin(trial);
      if (is_thorough_) backfill_.add_later_results(trial);
    }
    report();
    return std::move(adopted_);
  }

 private:
  std::string path_of(const Trial& trial, const std::string& name) const {
    return join_path(directory_.trial_path(trial.directory), name);
  }

  void compare(const Trial& trial) {
    const std::vector<std::string>& present = stored_.checkpoint_names(trial.directory);
    Differences found;
    std::set<std::size_t> listed;
    for (const TrialCheckpoint& each : trial.checkpoints) {
      if (!each.committed()) continue;
      listed.insert(each.id);
      if (!std::ranges::binary_search(present, each.name)) {
        found.lost[each.id] = fact::DropReason::kMissing;
      }
    }
    for (const TrialCheckpoint& each : trial.abandoned) {
      // A damaged checkpoint may have been restored from a backup since.
      if (!is_thorough_ || each.generation != trial.generation()) listed.insert(each.id);
    }
    for (const std::string& name : present) {
      if (!listed.contains(checkpoint_id(name).value_or(0))) note_unlisted(trial, name, found);
    }
    found.is_from_a_kill =
        found.unlisted.size() == 1 && trial.has_unwritten() &&
        found.unlisted.front().entry.id == trial.checkpoints[committed_count(trial)].id;
    if (!found.unlisted.empty() || !found.undeleted.empty() || !found.lost.empty()) {
      differences_[trial.index] = std::move(found);
    }
  }

  void note_unlisted(const Trial& trial, const std::string& name, Differences& found) const {
    std::optional<StoredCheckpoint> stored = stored_.checkpoint(trial.directory, name);
    if (!stored || !backfill_.is_own(trial, *stored) || !fits(trial, *stored)) return;
    if (const TrialCheckpoint* pending = trial.find_checkpoint(stored->entry.id)) {
      stored->entry.final = stored->entry.final || pending->final;
    }
    const auto deleted = std::ranges::find(trial.deleted_names, stored->entry.id, checkpoint_id);
    if (deleted == trial.deleted_names.end()) {
      found.unlisted.push_back(std::move(*stored));
    } else if (*deleted == name) {  // Under another name, it is the user's own copy.
      found.undeleted.push_back(std::move(*stored));
    }
  }

  // Returns false for a checkpoint of some other course that the trial's training took.
  static bool fits(const Trial& trial, const StoredCheckpoint& stored) {
    const TrialCheckpoint& entry = stored.entry;
    if (entry.generation > trial.generation()) return true;
    // A restart from scratch has discarded the results of the generations before it.
    const bool is_current =
        entry.generation == trial.generation() ||
        std::ranges::binary_search(trial.history, entry.generation, {}, &TrialResult::generation);
    return is_current && stored.about["config"] == trial.generations[entry.generation].config;
  }

  // A kill or a power cut may leave a directory for a trial that the journal lacks, but never with
  // a checkpoint in it.
  std::size_t trials_on_disk() const {
    std::size_t count = state_.trials().size();
    for (const auto& [index, directory] : backfill_.unknown_trials()) {
      const auto is_ours = [&](const StoredCheckpoint& each) {
        return each.about["experiment"] == state_.settings().experiment_id;
      };
      if (is_thorough_ || std::ranges::any_of(stored_.checkpoints(directory), is_ours)) {
        count = index + 1;
      }
    }
    return count;
  }

  bool has_lost_any() const {
    return std::ranges::any_of(differences_,
                               [](const auto& each) { return !each.second.lost.empty(); });
  }

  bool has_unlisted() const {
    return std::ranges::any_of(differences_, [](const auto& each) {
      return !each.second.unlisted.empty() && !each.second.is_from_a_kill;
    });
  }

  bool may_be_a_copy() const {
    return has_lost_any() || has_unlisted() ||
           std::ranges::any_of(differences_,
                               [](const auto& each) { return !each.second.undeleted.empty(); }) ||
           std::ranges::any_of(state_.trials(), [this](const Trial& each) {
             return has_partial_resume_point(each);
           });
  }

  // Retention would otherwise delete the older checkpoint that such a trial needs.
  bool has_partial_resume_point(const Trial& trial) const {
    if (directory_.bucket() != nullptr || trial.ended() || committed_count(trial) < 2) return false;
    const std::string path = path_of(trial, trial.newest_committed()->name);
    return error_of([&] { check_file_sizes(directory_.fs(), path); }).has_value();
  }

  // Returns whether `check` finds no damage. Damage is named to the user.
  bool passes(const std::function<void()>& check) {
    const std::optional<Error> error = error_of(check);
    if (error && error->kind() != ErrorKind::kDamaged) throw Error(*error);
    if (error) ledger_.notify(text("{} It is passed over.", error->what()));
    return !error;
  }

  // A copy may have caught a checkpoint while retention was deleting it.
  void find_damage(const Trial& trial) {
    if (directory_.bucket() != nullptr && !is_thorough_) return;
    const std::vector<std::string>& present = stored_.checkpoint_names(trial.directory);
    for (const TrialCheckpoint& each : trial.checkpoints) {
      if (!std::ranges::binary_search(present, each.name)) continue;
      const std::string path = path_of(trial, each.name);
      const bool is_sound = passes([&] {
        is_thorough_ ? store_.verify(path, kDiskThreads) : check_file_sizes(directory_.fs(), path);
      });
      if (!is_sound) differences_[trial.index].lost[each.id] = fact::DropReason::kDamaged;
    }
  }

  void adopt_all(const Trial& trial, const Differences& differences, bool restores_dropped) {
    const bool was_terminated = trial.status == TrialStatus::kTerminated;
    std::multimap<std::size_t, const StoredCheckpoint*> by_id;
    for (const StoredCheckpoint& each : differences.unlisted) by_id.emplace(each.entry.id, &each);
    for (const StoredCheckpoint& each : differences.undeleted) {
      if (restores_dropped) by_id.emplace(each.entry.id, &each);
    }
    for (const auto& [id, stored] : by_id) {
      // The trial may have fallen back from a lost checkpoint, and trained that stretch again.
      if (!trial.has_place_for(stored->entry)) drop_lost(trial, differences);
      if (!trial.has_place_for(stored->entry) || !fits(trial, *stored)) continue;
      if (stored->is_tracked && !trial.tracked) ledger_.record(fact::Tracking{trial.index});
      adopt(trial, stored->entry);
    }
    if (was_terminated && !trial.ended()) ledger_.record(fact::Finished{trial.index});
  }

  void adopt(const Trial& trial, const TrialCheckpoint& entry) {
    const std::string path = path_of(trial, entry.name);
    const bool is_sound = passes([&] { store_.verify(path, kDiskThreads); });
    if (!is_sound && (entry.generation > trial.generation() ||
                      std::ranges::count(trial.abandoned, entry.id, &TrialCheckpoint::id) > 0)) {
      return;
    }
    if (is_sound) backfill_.catch_up_with(trial, entry);
    // The process that renamed it into place may have been killed before it synced that.
    if (directory_.bucket() == nullptr) directory_.fs().sync_directory(parent_path(path));
    backfill_.list_checkpoint(trial, entry);
    if (is_sound) {
      adopted_.emplace(trial.index, entry.id);
    } else {
      ledger_.record(fact::Dropped{trial.index, entry.id, fact::DropReason::kDamaged});
    }
  }

  void drop_lost(const Trial& trial, const Differences& differences) {
    if (differences.lost.empty()) return;
    // A copy that has only an earlier state of a finished trial trains the rest again. Without that
    // sign of a copy, the user has probably deleted the checkpoint.
    const bool has_earlier_state =
        std::ranges::any_of(differences.undeleted, [&](const StoredCheckpoint& each) {
          return each.entry.generation == trial.generation() &&
                 adopted_.contains({trial.index, each.entry.id});
        });
    if (trial.status == TrialStatus::kTerminated && has_earlier_state &&
        !trial.checkpoints.empty() && differences.lost.contains(trial.checkpoints.back().id)) {
      ledger_.record(fact::Reopened{trial.index});
    }
    for (const auto& [id, reason] : differences.lost) {
      if (trial.find_checkpoint(id) == nullptr) continue;
      if (reason == fact::DropReason::kMissing) {
        missing_.push_back(join_path(trial.directory, trial.checkpoint(id).name));
      }
      ledger_.record(fact::Dropped{trial.index, id, reason});
    }
  }

  // A clone that has neither saved nor its donor's checkpoint goes back to its own last state.
  void replace_lost_origin(const Trial& trial) {
    if (trial.ended() || trial.resume_point() != nullptr) return;
    const std::optional<Origin>& origin = trial.origin();
    if (origin && state_.trial(origin->trial).find_checkpoint(origin->checkpoint.id) != nullptr) {
      return;
    }
    if (const TrialCheckpoint* own = trial.newest_committed()) {
      ledger_.notify(text("Trial {} goes back to its {}, since its later state is missing.",
                          trial.id, own->name));
      ledger_.record(
          clone_fact(trial.index, trial, *own, trial.generations[own->generation].config));
    } else if (origin) {
      ledger_.notify(starts_over_notice(trial));
      ledger_.record(fact::Cloned{.trial = trial.index, .config = trial.config()});
    }
  }

  void report() {
    if (!adopted_.empty()) {
      const Trial& trial = state_.trial(adopted_.begin()->first);
      ledger_.notify(
          text("Checkpoints that the journal did not list are adopted: {}, such as {}/{}.",
               adopted_.size(), trial.directory, trial.checkpoint(adopted_.begin()->second).name));
    }
    if (!missing_.empty()) {
      ledger_.notify(
          text("Checkpoints that the journal lists are missing: {}, such as {}. Any that are put "
               "back before their trials go on will be adopted.",
               missing_.size(), missing_.front()));
    }
  }

  Ledger& ledger_;
  const ExperimentState& state_;
  const ExperimentDirectory& directory_;
  const StoredTrials& stored_;
  Store& store_;
  Backfill& backfill_;
  const bool is_thorough_;
  std::map<std::size_t, Differences> differences_;  // By trial.
  std::set<std::pair<std::size_t, std::size_t>> adopted_;
  std::vector<std::string> missing_;
};

}  // namespace

std::set<std::pair<std::size_t, std::size_t>> adopt_disk(Ledger& ledger,
                                                         const ExperimentDirectory& directory,
                                                         const StoredTrials& stored, Store& store,
                                                         Backfill& backfill, Scrutiny scrutiny) {
  return DiskAdoption(ledger, directory, stored, store, backfill, scrutiny).run();
}

}  // namespace waypost
