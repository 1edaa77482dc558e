#include "views/result_files.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "state/result_view.h"

namespace waypost {
namespace {

constexpr std::chrono::milliseconds kInterval(100);
constexpr std::size_t kRowsPerLock = 64;

}  // namespace

ResultFiles::ResultFiles(const ExperimentDirectory& directory, const ExperimentState& state,
                         std::mutex& state_mutex, Console& console)
    : directory_(directory), state_(state), state_mutex_(state_mutex), console_(console) {
  for (const Trial& trial : state.trials()) {
    if (!trial.history.empty()) changed_[trial.index] = 0;
  }
}

void ResultFiles::start() {
  thread_.emplace(kInterval, [this] { flush(); });
}

void ResultFiles::finish() {
  thread_.reset();
  for (const std::size_t index : failed_) changed_[index] = 0;
  flush();
}

void ResultFiles::note(const Fact& fact) {
  const std::optional<HistoryChange> change = history_change(state_, fact);
  if (!change) return;
  const Trial& trial = state_.trial(change->trial);
  // A restart empties the history, and the files must then be emptied too.
  const bool has_files = !trial.history.empty() || trial.status == TrialStatus::kRunning ||
                         std::holds_alternative<fact::Reopened>(fact);
  if (!has_files) return;
  std::size_t& noted = changed_.try_emplace(trial.index, change->unchanged_rows).first->second;
  noted = std::min(noted, change->unchanged_rows);
}

void ResultFiles::flush() {
  const std::scoped_lock writing(writing_mutex_);
  std::unique_lock lock(state_mutex_);
  const std::map<std::size_t, std::size_t> changed = std::exchange(changed_, {});
  lock.unlock();
  for (const auto& each : changed) {
    if (const std::optional<Error> error = error_of([&] { update(each.first, each.second); })) {
      writers_.erase(each.first);
      failed_.insert(each.first);
      if (!notice_topics_.insert("failure").second) continue;
      console_.notice(text("Result files may lag behind the journal. {}", error->what()));
    }
  }
}

void ResultFiles::update(std::size_t index, std::size_t unchanged_rows) {
  std::unique_lock lock(state_mutex_);
  const Trial& trial = state_.trial(index);
  const std::size_t rows = trial.current_rows();
  const bool has_ended = trial.ended();
  const auto activity = trial.status == TrialStatus::kRunning ? TrialFiles::Activity::kRunning
                                                              : TrialFiles::Activity::kIdle;
  // The experiment's filesystem retries on a full disk, and these files are not worth waiting for.
  TrialFiles files(local_filesystem(), directory_.trial_path(trial.directory), trial.id);
  Writer& writer = writers_.try_emplace(index, Writer{std::move(files)}).first->second;
  std::vector<Value> configs;
  const std::size_t known = std::exchange(writer.generations, trial.generations.size());
  if (known != writer.generations) {
    // The list begins with the config that params.json holds, if that is known.
    for (std::size_t i = known > 0 ? known - 1 : 0; i < writer.generations; ++i) {
      configs.push_back(without_tags(trial.generations[i].config));
    }
  }
  lock.unlock();

  if (!configs.empty()) writer.files.write_params(configs);
  writer.files.write_results(unchanged_rows, activity, [&](std::size_t from, const auto& visit) {
    visit_rows(trial, from, rows, visit);
  });
  for (const std::string& name : writer.files.take_conflicts()) {
    if (!notice_topics_.insert(name).second) continue;
    console_.notice(
        text("Trial {} has a {} of its own, so Waypost does not write that file.", trial.id, name));
  }
  if (writer.files.is_csv_full() && notice_topics_.insert("columns").second) {
    console_.notice(
        text("The progress.csv of trial {} has reached the limit of {} columns. Further metrics "
             "are only in result.json.",
             trial.id, CsvColumns::kMaxColumns));
  }
  failed_.erase(index);
  if (has_ended) writers_.erase(index);
}

void ResultFiles::visit_rows(const Trial& trial, std::size_t from, std::size_t to,
                             const std::function<void(const ResultRow&)>& visit) {
  std::vector<ResultRow> rows;
  while (from < to) {
    std::unique_lock lock(state_mutex_);
    // If the history has shrunk meanwhile, `note` has queued the trial for the next flush.
    to = std::min(to, trial.history.size());
    for (rows.clear(); from < to && rows.size() < kRowsPerLock; ++from) {
      const TrialResult& result = trial.history[from];
      const ResultView view(trial, result);
      Value& row = rows.emplace_back(ResultRow{result.time, view.all_keys(state_)}).result;
      // "done" stays as it was reported, so that the file need not change when the trial ends.
      row.set("done", result.decision == Decision::kStop);
      row.set("config", view.config());
    }
    lock.unlock();
    for (const ResultRow& row : rows) visit({row.time, without_tags(row.result)});
  }
}

}  // namespace waypost
