#include "views/result_files.h"

#include <algorithm>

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
  std::visit(
      [this]<class F>(const F& any) {
        if constexpr (requires { any.trial; }) {
          const Trial& trial = state_.trial(any.trial);
          if (trial.history.empty() && trial.status != TrialStatus::kRunning &&
              !std::is_same_v<F, fact::Reopened>) {
            return;
          }
          const std::size_t kept =
              trial.current_rows() - (std::is_same_v<F, fact::Reported> ? 1 : 0);
          std::size_t& noted = changed_.try_emplace(trial.index, kept).first->second;
          noted = std::min(noted, kept);
        }
      },
      fact);
}

void ResultFiles::flush() {
  const std::scoped_lock writing(writing_mutex_);
  std::unique_lock lock(state_mutex_);
  const std::map<std::size_t, std::size_t> changed = std::exchange(changed_, {});
  lock.unlock();
  for (const auto& [index, kept] : changed) {
    if (const std::optional<Error> error = error_of([&, &i = index, &k = kept] { update(i, k); })) {
      writers_.erase(index);
      failed_.insert(index);
      if (!complaints_.insert("").second) continue;
      console_.notice(text("Result files may lag behind the journal. {}", error->what()));
    }
  }
}

void ResultFiles::update(std::size_t index, std::size_t kept) {
  std::unique_lock lock(state_mutex_);
  const Trial& trial = state_.trial(index);
  const std::size_t rows = trial.current_rows();
  const bool has_ended = trial.ended();
  const bool is_resting = trial.status != TrialStatus::kRunning;
  // A full disk is no reason to wait for these files, so this is not the experiment's filesystem.
  TrialFiles files(local_filesystem(), directory_.trial_path(trial.directory), trial.id);
  Writer& writer = writers_.try_emplace(index, Writer{std::move(files)}).first->second;
  std::vector<Value> configs;
  const std::size_t known = std::exchange(writer.generations, trial.generations.size());
  if (known != writer.generations) {
    // From the one that the file holds, if that is known.
    for (std::size_t i = known > 0 ? known - 1 : 0; i < writer.generations; ++i) {
      configs.push_back(without_tags(trial.generations[i].config));
    }
  }
  lock.unlock();

  if (!configs.empty()) writer.files.write_params(configs);
  writer.files.write_results(kept, is_resting, [&](std::size_t from, const auto& visit) {
    visit_rows(trial, from, rows, visit);
  });
  for (const std::string& name : writer.files.take_conflicts()) {
    if (!complaints_.insert(name).second) continue;
    console_.notice(text("Trial {} has a {} of its own, so Waypost writes none.", trial.id, name));
  }
  if (writer.files.is_csv_full() && complaints_.insert("columns").second) {
    console_.notice(
        text("The progress.csv of trial {} has {} columns, and takes no more. result.json has "
             "every metric.",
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
    // If the history has shrunk meanwhile, that is noted for the next round.
    to = std::min(to, trial.history.size());
    for (rows.clear(); from < to && rows.size() < kRowsPerLock; ++from) {
      const TrialResult& result = trial.history[from];
      const ResultView view(trial, result);
      Value& row = rows.emplace_back(ResultRow{result.time, view.all_keys(state_)}).result;
      // As it was when it was reported, so that the file needs no change when the trial ends.
      row.set("done", result.decision == Decision::kStop);
      row.set("config", view.config());
    }
    lock.unlock();
    for (const ResultRow& row : rows) visit({row.time, without_tags(row.result)});
  }
}

}  // namespace waypost
