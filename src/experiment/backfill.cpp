#include "experiment/backfill.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/plain_values.h"
#include "state/result_view.h"
#include "state/stop_reason.h"

namespace waypost {
namespace {

// A directory's name or a record that claims a higher number is not believed.
constexpr std::size_t kMaxUnknownTrials = 10'000'000;

// The keys that Waypost adds to a result, apart from those that a trial may report too.
constexpr auto kAddedKeys = std::to_array<std::string_view>(
    {"done", "checkpoint_dir_name", "should_checkpoint", "trial_id", "date", "pid", "hostname",
     "node_ip", "timestamp", "time_this_iter_s", "time_total_s", "time_since_restore",
     "iterations_since_restore", "timesteps_since_restore"});

// Returns whether a value has a tag, other than the `allowed` ones.
bool has_tag_besides(const Value& value, std::initializer_list<std::string_view> allowed) {
  const auto recurse = [&](const Value& inner) { return has_tag_besides(inner, allowed); };
  if (value.is_list()) return std::ranges::any_of(value.list(), recurse);
  if (!value.is_map()) return false;
  if (!value.tag().empty() && std::ranges::count(allowed, value.tag()) == 0) return true;
  return std::ranges::any_of(value.map(), [&](const auto& each) { return recurse(each.second); });
}

// A clone has no results from before its donor's checkpoint.
bool began_at_zero(const Trial& trial) {
  return trial.generation() == 0 && !trial.generations.front().seed_of;
}

// A clone may get the config that its trial had before, and then its rows run on from the earlier
// ones. If there are too few runs for the checkpoint's generation, it began with its attempt.
void separate_generation(std::vector<StoredResults>& runs, const StoredCheckpoint& checkpoint) {
  if (runs.empty() || runs.size() > checkpoint.entry.generation ||
      runs.back().config != without_tags(checkpoint.about["config"])) {
    return;
  }
  std::map<std::size_t, Value>& rows = runs.back().rows;
  auto start = rows.begin();
  for (auto row = rows.begin(); row != rows.upper_bound(checkpoint.entry.iteration); ++row) {
    if (row->second["iterations_since_restore"] == 1) start = row;
  }
  if (start == rows.begin()) return;
  StoredResults later{runs.back().config, {start, rows.end()}};
  rows.erase(start, rows.end());
  runs.push_back(std::move(later));
}

}  // namespace

std::size_t last_known_iteration(const Trial& trial) {
  const bool has_rows =
      !trial.history.empty() && trial.history.back().generation == trial.generation();
  return has_rows ? trial.history.back().iteration : trial.generations.back().start_iteration();
}

std::string starts_over_notice(const Trial& clone) {
  return text("Trial {} starts over, since its donor's checkpoint is missing.", clone.id);
}

const StoredCheckpoint* Backfill::Remains::first_from(std::size_t generation) const {
  const auto found = std::ranges::find_if(checkpoints, [&](const StoredCheckpoint& each) {
    return each.entry.generation >= generation;
  });
  return found != checkpoints.end() ? &*found : nullptr;
}

bool Backfill::is_own(const Trial& trial, const StoredCheckpoint& checkpoint) const {
  return checkpoint.about["trial"] == trial.id &&
         checkpoint.about["experiment"] == ledger_.settings().experiment_id;
}

const Backfill::Remains& Backfill::remains(const std::string& id, const std::string& directory,
                                           std::size_t known_generation) {
  const auto [place, is_new] = remains_.try_emplace(directory);
  Remains& found = place->second;
  if (!is_new) return found;
  found = {stored_.checkpoints(directory), stored_.results(directory)};
  std::erase_if(found.checkpoints, [&](const StoredCheckpoint& each) {
    return each.about["trial"] != id ||
           each.about["experiment"] != ledger_.settings().experiment_id;
  });
  if (!found.checkpoints.empty() && found.checkpoints.back().entry.generation > known_generation) {
    separate_generation(found.results, found.checkpoints.back());
  }
  return found;
}

std::map<std::size_t, std::string> Backfill::unknown_trials() const {
  const ExperimentState& state = ledger_.state();
  std::set<std::string_view> known;
  for (const Trial& trial : state.trials()) known.insert(trial.directory);
  std::map<std::size_t, std::string> unknown;
  for (const auto& [directory, names] : stored_.listing()) {
    if (known.contains(directory)) continue;
    const std::string id = stored_.trial_id(directory).value_or(directory);
    const auto index = static_cast<std::size_t>(parse_integer(split(id, '_').back()).value_or(-1));
    if (index < state.trials().size() || index > kMaxUnknownTrials || id != state.trial_id(index)) {
      continue;
    }
    // A user's copy of a trial's directory must not take the place of the original.
    if (directory == id || !unknown.contains(index)) unknown[index] = directory;
  }
  return unknown;
}

void Backfill::create_trials(std::size_t count) {
  const ExperimentState& state = ledger_.state();
  if (count > kMaxUnknownTrials + 1) fail(ErrorKind::kDamaged, "There cannot be {} trials.", count);
  while (state.trials().size() < count) {
    if (!unknown_) unknown_ = unknown_trials();
    const std::size_t index = state.trials().size();
    const auto found = unknown_->find(index);
    create_trial(found != unknown_->end() ? found->second : state.trial_id(index));
  }
}

// Returns the config that the engine draws for the next trial, or null if Python would have a say.
Value Backfill::redraw() {
  const Settings& settings = ledger_.settings();
  const auto sampler = make_sampler(settings.searcher, ledger_.state().space(), Random(0));
  if (settings.is_stand_in || sampler->traits().defers_to_user) return {};
  if (!source_) source_.emplace(ledger_);
  if (source_->remaining() == 0U) return {};
  Value config = source_->next_config();
  return to_json(config).find(R"("$computed")") == std::string::npos ? config : Value();
}

// Only a manifest has a config whole. The result files hold a tuple as a list, and an object as
// text.
void Backfill::create_trial(const std::string& directory) {
  const std::size_t index = ledger_.state().trials().size();
  const std::string id = ledger_.state().trial_id(index);
  const Remains& found = remains(id, directory, 0);
  const StoredCheckpoint* first = found.first_from(0);
  Value config = found.results.empty() ? stored_.params(directory) : found.results.front().config;
  if (first != nullptr) {
    if (first->entry.generation == 0 || config.is_null()) config = first->about["config"];
  } else if (Value drawn = redraw(); drawn.is_null()) {
    inexact_.push_back(index);
    if (config.is_null()) config = Value::Map();
  } else if (config.is_null() || config == without_tags(drawn)) {
    if (config.is_null()) redrawn_.push_back(index);
    config = std::move(drawn);
  } else if (has_tag_besides(ledger_.state().space(), {"$sample", "$choice", "$grid"})) {
    inexact_.push_back(index);
  }
  if (first != nullptr && first->entry.generation == 0 && !first->about["seed_of"].is_null()) {
    note_lost_donor(index);
    ledger_.record(fact::Cloned{
        .trial = index, .config = std::move(config), .seed_of = first->about["seed_of"].count()});
  } else {
    ledger_.record(fact::Created{.trial = index,
                                 .config = std::move(config),
                                 .directory = directory == id ? Value() : Value(directory)});
  }
}

// The rows do not say which generation they belong to, so they are matched by config, in order.
const StoredResults* Backfill::results_of(const Trial& trial, std::size_t generation) {
  const Remains& found = remains(trial);
  const StoredResults* matched = nullptr;
  auto next = found.results.begin();
  for (std::size_t each = 0; each <= generation; ++each) {
    matched = nullptr;
    const StoredCheckpoint* saved = found.first_from(each);
    const bool is_known = each <= trial.generation();
    if (each < trial.generation() &&
        !std::ranges::binary_search(trial.history, each, {}, &TrialResult::generation)) {
      continue;
    }
    auto run = next;
    if (is_known || (saved != nullptr && saved->entry.generation == each)) {
      const Value& config = is_known ? trial.generations[each].config : saved->about["config"];
      run = std::ranges::find(next, found.results.end(), without_tags(config),
                              &StoredResults::config);
    } else if (run != found.results.end() && saved != nullptr &&
               run->config == without_tags(saved->about["config"]) &&
               std::ranges::count(run, found.results.end(), run->config, &StoredResults::config) ==
                   1) {
      continue;  // These rows are of a later generation.
    }
    if (run == found.results.end()) continue;
    matched = &*run;
    next = run + 1;
  }
  return matched;
}

void Backfill::begin_next_generation(const Trial& trial) {
  const std::size_t generation = trial.generation() + 1;
  const StoredCheckpoint* saved = remains(trial).first_from(generation);
  const StoredResults* results = results_of(trial, generation);
  fact::Cloned cloned{.trial = trial.index, .config = trial.config()};
  if (saved != nullptr && (saved->entry.generation == generation || results == nullptr)) {
    cloned.config = saved->about["config"];
    cloned.seed_of = saved->about["seed_of"].optional_count();
  } else if (results != nullptr) {
    cloned.config = results->config;
  }
  let_go_on(trial);
  note_lost_donor(trial.index);
  ledger_.record(std::move(cloned));
}

void Backfill::reach(const Trial& trial, std::size_t generation, std::size_t iteration) {
  while (trial.generation() < generation) {
    if (const StoredResults* results = results_of(trial, trial.generation())) {
      add_results(trial, results->rows.rbegin()->first);
    }
    begin_next_generation(trial);
  }
  add_results(trial, iteration);
  if (trial.iteration == iteration) return;
  if (const std::size_t last = last_known_iteration(trial); iteration > last) {
    let_go_on(trial);
    if (last > 0 || began_at_zero(trial)) lost_results_ += iteration - last;
  }
  ledger_.record(fact::Skipped{trial.index, iteration});
}

const StoredCheckpoint* Backfill::stored_checkpoint(const Trial& trial, std::size_t id) {
  const std::vector<StoredCheckpoint>& all = remains(trial).checkpoints;
  const auto found = std::ranges::lower_bound(
      all, id, {}, [](const StoredCheckpoint& each) { return each.entry.id; });
  return found != all.end() && found->entry.id == id ? &*found : nullptr;
}

void Backfill::catch_up_with(const Trial& trial, const TrialCheckpoint& checkpoint) {
  if (std::pair(checkpoint.generation, checkpoint.iteration) >
      std::pair(trial.generation(), last_known_iteration(trial))) {
    reach(trial, checkpoint.generation, checkpoint.iteration);
  }
}

void Backfill::list_checkpoint(const Trial& trial, const TrialCheckpoint& checkpoint) {
  ledger_.record(fact::Found{trial.index, checkpoint.id, checkpoint.generation,
                             checkpoint.iteration, checkpoint.scored, checkpoint.final});
  ledger_.record(
      fact::Committed{trial.index, checkpoint.id, checkpoint.name, checkpoint.footprint});
}

void Backfill::add_later_results(const Trial& trial) {
  if (!trial.ended()) add_results(trial, SIZE_MAX);
}

void Backfill::add_results(const Trial& trial, std::size_t through) {
  const std::size_t last = last_known_iteration(trial);
  if (through <= last) return;
  const StoredResults* results = results_of(trial, trial.generation());
  std::map<std::size_t, const Value*> rows;
  // The result file is written a moment after the checkpoint, or not at all.
  for (const auto& [entry, about, is_tracked] : remains(trial).checkpoints) {
    if (entry.generation == trial.generation() && entry.scored) {
      rows[entry.iteration] = &about["metrics"];
    }
  }
  if (results != nullptr) {
    for (auto row = results->rows.upper_bound(last); row != results->rows.end(); ++row) {
      if (row->first > through) break;
      rows[row->first] = &row->second;
    }
  }
  for (const auto& [iteration, row] : rows) {
    if (iteration <= last || iteration > through) continue;
    const bool is_last = iteration == rows.rbegin()->first &&
                         (results == nullptr || iteration >= results->rows.rbegin()->first);
    add_result(trial, iteration, *row, is_last);
  }
}

void Backfill::add_result(const Trial& trial, std::size_t iteration, Value row, bool is_last) {
  let_go_on(trial);
  if (const std::size_t last = last_known_iteration(trial); last > 0 || began_at_zero(trial)) {
    lost_results_ += iteration - 1 - last;
  }
  if (trial.iteration + 1 != iteration) ledger_.record(fact::Skipped{trial.index, iteration - 1});
  const Value done = row["done"];
  fact::Reported report{.trial = trial.index,
                        .generation = trial.generation(),
                        .iteration = iteration,
                        .time = row["timestamp"].as_number().value_or(0),
                        .seconds = row["time_this_iter_s"].as_number().value_or(0),
                        .pid = row["pid"].is_integer() ? row["pid"].integer() : 0};
  // A trial may report a "timestamp" of its own, in any unit.
  if (!(report.time >= 0 && report.time < 1e11)) report.time = 0;
  std::erase_if(row.map(), [&](const auto& member) {
    return std::ranges::count(kAddedKeys, member.first) > 0 ||
           (member.first == "training_iteration" && member.second == iteration);
  });
  report.metrics = std::move(row);
  // A manifest does not record the decision on its result, so that is made again.
  const TrialResult result = trial.result_of(report);
  const ResultView view(trial, result);
  const auto would_stop = [&] {
    return trial.needs_decision(iteration) &&
           (ledger_.settings().stop_rule.stops(view) ||
            ledger_.scheduler().decide(view, {}) == Decision::kStop);
  };
  if (is_last && (done.is_null() ? would_stop() : done.is_true()))
    report.decision = Decision::kStop;
  ledger_.record(std::move(report));
  ++added_results_;
}

// The trial has trained on, so whatever held it back had ended.
void Backfill::let_go_on(const Trial& trial) {
  if (trial.status == TrialStatus::kError) ledger_.record(fact::Reopened{trial.index});
  if (trial.held) ledger_.record(fact::Resumed{trial.index});
  if (trial.pause_iteration) ledger_.record(fact::Resumed{trial.index});
}

void Backfill::finish() {
  // An earlier repair gave such a trial an empty config, and the record of its end may be lost.
  for (const Trial& trial : ledger_.state().trials()) {
    const bool lacks_config =
        trial.config() == Value::Map() && ledger_.state().space() != Value::Map();
    if (lacks_config) inexact_.push_back(trial.index);
  }
  std::vector<std::string> ended;
  for (const std::size_t index : inexact_) {
    const Trial& trial = ledger_.state().trial(index);
    if (trial.ended()) continue;
    ledger_.record(fact::Stopped{index, stop_reason(StopCause::kRepair)});
    ended.push_back(trial.id);
  }
  for (const std::size_t index : redrawn_) {
    const Trial& trial = ledger_.state().trial(index);
    if (trial.history.empty()) continue;
    ledger_.notify(
        text("No file has the config of trial {}. It is drawn again, and may not be the one that "
             "gave its results.",
             trial.id));
  }
  if (added_results_ > 0) {
    ledger_.notify(text("Results taken back from the trials' own files: {}.", added_results_));
  }
  if (lost_results_ > 0) {
    ledger_.notify(text("Results that are in no file, and stay missing: {}.", lost_results_));
  }
  if (!lost_donors_.empty()) {
    ledger_.notify(
        text("Clones whose lineage no longer shows their donors: {}.", lost_donors_.size()));
  }
  for (const std::size_t index : std::set(lost_donors_.begin(), lost_donors_.end())) {
    const Trial& trial = ledger_.state().trial(index);
    if (trial.ended() || trial.resume_point() != nullptr || trial.origin()) continue;
    ledger_.notify(starts_over_notice(trial));
  }
  if (!ended.empty()) {
    ledger_.notify(
        text("Trials that keep their results but train no further, since no file has their exact "
             "config: {}, such as {}.",
             ended.size(), ended.front()));
  }
}

}  // namespace waypost
