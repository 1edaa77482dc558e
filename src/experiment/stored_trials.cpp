#include "experiment/stored_trials.h"

#include <algorithm>

#include "base/json.h"
#include "fs/files.h"
#include "store/store.h"

namespace waypost {
namespace {

constexpr std::string_view kTrackingKey = "__waypost_random__";  // See docs/formats.md.

// Returns the rows of a result.json that Waypost wrote. A trial may have its own file of that name.
std::vector<Value> parse_result_rows(std::string_view contents) {
  std::vector<Value> rows;
  for (const std::string_view line : split(contents, '\n')) {
    if (line.empty()) continue;
    error_of([&] {
      Value row = parse_lenient_json(line);
      if (row.at("trial_id").is_string() && row.at("config").is_map() &&
          row.at("iterations_since_restore").is_integer()) {
        rows.push_back(std::move(row));
      }
    });
  }
  return rows;
}

// A trial may report a training_iteration of its own, which then hides Waypost's count.
bool shows_true_iterations(const std::vector<Value>& rows) {
  std::optional<std::pair<std::int64_t, std::int64_t>> previous;
  for (const Value& row : rows) {
    if (!row["training_iteration"].is_integer()) return false;
    const std::int64_t shown = row["training_iteration"].integer();
    const std::int64_t in_attempt = row["iterations_since_restore"].integer();
    if (shown < std::max<std::int64_t>(in_attempt, 1)) return false;
    if (previous && in_attempt - 1 == previous->second && shown - 1 != previous->first)
      return false;
    previous = {shown, in_attempt};
  }
  return true;
}

}  // namespace

StoredTrials::StoredTrials(const ExperimentDirectory& directory) : directory_(directory) {
  const std::string root = join_path(directory.path(), kTrialsName);
  if (Bucket* bucket = directory.bucket()) {
    for (const Bucket::Entry& object : bucket->list(root)) {
      const std::vector<std::string_view> parts = split(object.key, '/');
      std::vector<std::string>& names = listing_[std::string(parts[0])];
      if (parts.size() == 3 && parts[2] == kManifestName) names.emplace_back(parts[1]);
    }
  } else {
    for (const std::string& trial : directory.fs().list(root)) {
      listing_[trial] = directory.fs().list(join_path(root, trial));
    }
  }
  for (auto& [trial, names] : listing_) {
    std::erase_if(names, [](const std::string& name) { return !checkpoint_id(name); });
    std::ranges::sort(names);
  }
}

const std::vector<std::string>& StoredTrials::checkpoint_names(const std::string& trial) const {
  static const std::vector<std::string> none;
  const auto found = listing_.find(trial);
  return found != listing_.end() ? found->second : none;
}

std::optional<StoredCheckpoint> StoredTrials::checkpoint(const std::string& trial,
                                                         const std::string& name) const {
  const std::string path = join_path(directory_.trial_path(trial), name);
  std::optional<StoredCheckpoint> stored;
  error_of([&] {
    const std::optional<Manifest> manifest = read_manifest(directory_.records(), path);
    if (!manifest) return;
    const Value& about = manifest->about;
    const std::size_t id = about.at("checkpoint").count();
    if (id != checkpoint_id(name) || !about.at("trial").is_string()) return;
    stored = {{.id = id,
               .generation = about.at("generation").count(),
               .iteration = about.at("iteration").count(),
               .scored = !about.at("metrics").map().empty(),
               .final = about["final"].is_true(),
               .name = name,
               .footprint = footprint_of(directory_.records(), path, *manifest)},
              about,
              manifest->state && manifest->state->structure.find(kTrackingKey) != nullptr};
  });
  return stored;
}

std::vector<StoredCheckpoint> StoredTrials::checkpoints(const std::string& trial) const {
  std::vector<StoredCheckpoint> all;
  for (const std::string& name : checkpoint_names(trial)) {
    if (auto stored = checkpoint(trial, name)) all.push_back(std::move(*stored));
  }
  std::ranges::stable_sort(all, {}, [](const StoredCheckpoint& each) { return each.entry.id; });
  return all;
}

std::string StoredTrials::contents(const std::string& trial, std::string_view name) const {
  std::optional<std::string> bytes;
  error_of([&] {
    bytes =
        read_file(directory_.records(), join_path(directory_.trial_path(trial), name), UINT64_MAX);
  });
  return std::move(bytes).value_or("");
}

std::vector<StoredResults> StoredTrials::results(const std::string& trial) const {
  std::vector<Value> rows = parse_result_rows(contents(trial, kResultsName));
  const bool is_numbered = shows_true_iterations(rows);
  std::vector<StoredResults> runs;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t iteration = is_numbered ? rows[i]["training_iteration"].count() : i + 1;
    Value config = rows[i].take("config");
    if (runs.empty() || runs.back().config != config ||
        iteration <= runs.back().rows.rbegin()->first) {
      // A clone begins at its donor's iteration, which counting the rows cannot tell.
      if (!runs.empty() && !is_numbered) break;
      runs.push_back({std::move(config)});
    }
    runs.back().rows[iteration] = std::move(rows[i]);
  }
  return runs;
}

Value StoredTrials::params(const std::string& trial) const {
  Value config;
  error_of([&] { config = parse_lenient_json(contents(trial, kParamsName)); });
  return config.is_map() ? config : Value();
}

std::optional<std::string> StoredTrials::trial_id(const std::string& trial) const {
  for (const std::string& name : checkpoint_names(trial)) {
    if (const auto stored = checkpoint(trial, name)) return stored->about["trial"].string();
  }
  const std::string rows = contents(trial, kResultsName);
  const std::vector<Value> first = parse_result_rows(rows.substr(0, rows.find('\n')));
  if (first.empty()) return std::nullopt;
  return first.front()["trial_id"].string();
}

void refuse_if_journal_is_lost(const ExperimentDirectory& directory) {
  const StoredTrials stored(directory);
  for (const auto& [trial, names] : stored.listing()) {
    if (!stored.trial_id(trial)) continue;
    fail(ErrorKind::kDamaged,
         "The journal of {} is missing or empty, although trials have run there. Run `waypost "
         "repair` on it, which rebuilds the journal from their checkpoints and results.",
         directory.shown_path());
  }
}

}  // namespace waypost
