#include "experiment/repair.h"

#include <algorithm>

#include "base/json.h"
#include "base/plain_values.h"
#include "control/collection.h"
#include "experiment/adoption.h"
#include "experiment/disk_reserve.h"
#include "experiment/salvage.h"
#include "experiment/settings_copy.h"
#include "fs/files.h"
#include "os/mounts.h"

namespace waypost {
namespace {

// A sealed record that cannot be understood is damage too.
bool is_damage(const Error& error) {
  return error.kind() == ErrorKind::kDamaged || error.kind() == ErrorKind::kInvalid;
}

using Checkpoints = std::set<std::pair<std::size_t, std::size_t>>;

struct JournalRemains {
  Ledger ledger;        // It holds the facts before the damage.
  JournalPosition end;  // They end here.
  std::vector<Fact> later;
  bool is_damaged = false;
};

JournalRemains read_journal_remains(const ExperimentDirectory& directory) {
  // A record that contradicts the others may be half applied, so those before it are read again.
  const auto replay = [&](Ledger& ledger, JournalReader& reader, std::uint64_t records) {
    reader.read_new([&](const JournalRecord& record) {
      if (record.expected_seq() >= records) return false;
      decode_facts(record.parse(), [&](const Fact& fact) { ledger.replay(fact); });
      return true;
    });
  };
  JournalRemains remains;
  JournalReader reader(directory.records(), directory.journal_path());
  const std::optional<Error> error = error_of([&] { replay(remains.ledger, reader, UINT64_MAX); });
  remains.end = reader.last_record_end();
  if (!error) return remains;
  if (!is_damage(*error)) throw Error(*error);
  remains.is_damaged = true;
  remains.ledger = Ledger();
  JournalReader again(directory.records(), directory.journal_path());
  error_of([&] { replay(remains.ledger, again, remains.end.records); });
  reader.read_past_damage([&](Value record) {
    const std::optional<Error> unreadable = error_of([&] {
      decode_facts(std::move(record), [&](const Fact& fact) { remains.later.push_back(fact); });
    });
    if (unreadable && !is_damage(*unreadable)) throw Error(*unreadable);
  });
  return remains;
}

// Returns a space in which each key that differs between the configs is a choice.
Value space_of(const std::vector<Value>& configs) {
  std::map<std::string, std::map<std::string, Value>> values;
  for (const Value& config : configs) {
    for (const auto& [key, value] : config.map()) values[key].emplace(to_json(value), value);
  }
  Value::Map space;
  for (const auto& [key, distinct] : values) {
    Value::List options;
    for (const auto& [json, value] : distinct) options.push_back(value);
    space.emplace_back(key, options.size() == 1 ? options[0] : Value::tagged("$choice", options));
  }
  return space;
}

// Returns settings under which the stored trials can be read, or null if there are no trials.
Value stand_in_settings(const StoredTrials& stored, Value settings, Value experiment_id) {
  std::vector<Value> configs;
  std::string some_id;
  for (const auto& [directory, names] : stored.listing()) {
    const std::optional<std::string> id = stored.trial_id(directory);
    if (!id) continue;
    some_id = *id;
    Value config = stored.params(directory);
    if (const std::vector<StoredCheckpoint> saved = stored.checkpoints(directory); !saved.empty()) {
      config = without_tags(saved.front().about["config"]);
      if (experiment_id.is_null()) experiment_id = saved.front().about["experiment"];
    }
    if (config.is_map()) configs.push_back(std::move(config));
  }
  if (some_id.empty()) return {};
  settings.set("stand_in", true);
  settings.set("id", experiment_id.is_null() ? text("{:016x}", fresh_entropy()) : experiment_id);
  settings.set("id_prefix", split(some_id, '_').front());
  settings.set("space", space_of(configs));
  settings.set("num_samples", std::max<std::size_t>(configs.size(), 1));
  return settings;
}

class Repair {
 public:
  Repair(const ExperimentDirectory& directory, Clock& clock, const DiskReserve& reserve)
      : directory_(directory), clock_(clock), reserve_(reserve) {}

  std::vector<std::string> run(const ClaimOptions& claim, Value default_settings) {
    read_identity();
    require_remains();
    if (directory_.bucket() == nullptr) require_commit_support(directory_.path());
    Journal journal(directory_.records(), clock_, directory_.journal_path(), claim);
    journal.keep_alive_in_background();
    JournalRemains remains = read_journal_remains(directory_);
    const StoredTrials stored(directory_);
    Ledger& ledger = remains.ledger;
    const bool was_opened = ledger.state().opened();
    if (!was_opened) open(remains, stored, std::move(default_settings));
    if (id_.is_null()) restore_identity(ledger);
    directory_.adopt_cache(id_.string());

    Backfill backfill(ledger, stored);
    if (remains.is_damaged) salvage(remains, backfill);
    Store store(directory_.fs(), clock_, directory_.path(), {[] {}, [] {}});
    if (directory_.bucket() != nullptr) store.mirror_to(*directory_.bucket(), UINT64_MAX);
    const Checkpoints adopted =
        adopt_disk(ledger, directory_, stored, store, backfill, Scrutiny::kEverything);
    backfill.finish();
    Effects rebuilt = ledger.take_effects();
    if (rebuilt.notices.empty()) return {};
    settle_trials(ledger);
    pin_endangered(ledger, adopted, remains.is_damaged);
    if (remains.is_damaged || !was_opened) {
      ledger.notify(
          "If the lost records held a command, such as a pin, a clone or a pause, check it with "
          "`waypost status` or `waypost checkpoints`, and give it again.");
    }

    // Half of these facts would look like a sound journal, and hide the rest from the next repair.
    Effects settled = ledger.take_effects();
    std::vector<Value> facts;
    std::vector<std::string> notes;
    for (Effects* effects : {&rebuilt, &settled}) {
      for (Fact& fact : effects->facts) facts.push_back(encode_fact(std::move(fact)));
      notes.insert(notes.end(), effects->notices.begin(), effects->notices.end());
    }
    journal.replace_after(remains.end, std::move(facts));
    if (directory_.bucket() == nullptr) reserve_.fill(ledger.state());
    return notes;
  }

 private:
  void read_identity() {
    const std::optional<Error> error = error_of([&] { id_ = directory_.id(); });
    if (error && !is_damage(*error)) throw Error(*error);
  }

  // Nothing may be written to a directory that never was an experiment.
  void require_remains() const {
    if (!id_.is_null() || !read_settings_copy(directory_).is_null()) return;
    const StoredTrials stored(directory_);
    if (std::ranges::any_of(
            stored.listing(),
            [&](const auto& each) { return stored.trial_id(each.first).has_value(); }) ||
        (!stored.listing().empty() && read_journal_remains(directory_).ledger.state().opened())) {
      return;
    }
    refuse(
        "{} holds no remains of an experiment. Give its own directory: <storage_path>/<name>. A "
        "CheckpointManager repairs its directory by itself when it is opened.",
        directory_.shown_path());
  }

  void open(JournalRemains& remains, const StoredTrials& stored, Value default_settings) const {
    const auto later = std::ranges::find_if(
        remains.later, [](const Fact& each) { return std::holds_alternative<fact::Opened>(each); });
    Value settings = later != remains.later.end() ? std::get<fact::Opened>(*later).settings
                                                  : read_settings_copy(directory_);
    if (!id_.is_null() && settings["id"] != id_) settings = Value();
    if (!remains.is_damaged) remains.ledger.notify("The journal was missing, and is rebuilt.");
    if (settings.is_null()) {
      settings = stand_in_settings(stored, std::move(default_settings), id_);
      remains.ledger.notify(
          "No file has the search's settings. To read it, name a metric and a mode. To continue "
          "it, "
          "run its script or sweep file with resume=True.");
    }
    if (settings.is_null()) {
      fail(ErrorKind::kDamaged,
           "Nothing in {} can be rebuilt: it has no settings, checkpoints or results. Start the "
           "search again, without resume=True.",
           directory_.shown_path());
    }
    remains.ledger.record(fact::Opened{.settings = std::move(settings)});
  }

  void restore_identity(Ledger& ledger) {
    const std::string path = join_path(directory_.path(), kIdentityName);
    if (const auto damaged = read_file(directory_.records(), path, UINT64_MAX)) {
      replace_file(directory_.records(), path + ".damaged", *damaged, Durability::kSynced);
    }
    id_ = ledger.settings().experiment_id;
    directory_.write_identity(id_.string(), clock_.wall());
    ledger.notify(text("{} is written again.", kIdentityName));
  }

  static void salvage(JournalRemains& remains, Backfill& backfill) {
    std::size_t kept = 0;
    for (Fact& fact : remains.later) {
      kept += salvage_fact(remains.ledger, backfill, std::move(fact)) ? 1U : 0U;
    }
    remains.ledger.notify(
        text("The journal was damaged. Records kept: {} before the damage, and {} after it. The "
             "damaged files stay in journal/, and are no longer read.",
             remains.end.records, kept));
  }

  static void settle_trials(Ledger& ledger) {
    std::size_t unfinished = 0;
    for (const Trial& trial : ledger.state().trials()) {
      if (trial.ended()) continue;
      const TrialCheckpoint* saved = trial.resume_point();
      const std::size_t reached = saved != nullptr ? saved->iteration : last_known_iteration(trial);
      if ((saved != nullptr && saved->final) ||
          reached >= trial.stop_iteration.value_or(SIZE_MAX)) {
        ledger.record(fact::Finished{trial.index});
        continue;
      }
      ++unfinished;
      // The lost facts may include the scheduler's part in the pause, or a population's ranking.
      const Scheduler& scheduler = ledger.scheduler();
      if (trial.pause_iteration &&
          (scheduler.traits().clones || !scheduler.is_paused(trial.index))) {
        const bool was_held = trial.held;
        if (was_held) ledger.record(fact::Resumed{trial.index});
        ledger.record(fact::Resumed{trial.index});
        if (was_held) ledger.record(fact::Held{trial.index});
      }
    }
    if (unfinished == 0) return;
    ledger.notify(
        text("Trials whose end is not on record: {}. A resume continues them from their "
             "checkpoints, or `waypost stop` ends them.",
             unfinished));
  }

  // A checkpoint that retention does not want may be on disk because of a pin that is lost.
  static void pin_endangered(Ledger& ledger, const Checkpoints& adopted, bool has_lost_records) {
    std::size_t pinned = 0;
    for (const Disposal& each : plan_collection(ledger, {})) {
      if (!each.deleted || each.trial->find_checkpoint(each.checkpoint.id) == nullptr) continue;
      if (!has_lost_records && !adopted.contains({each.trial->index, each.checkpoint.id})) continue;
      ledger.record(fact::Pinned{.trial = each.trial->index, .checkpoint = each.checkpoint.id});
      ++pinned;
    }
    if (pinned == 0) return;
    ledger.notify(
        text("Checkpoints that are now pinned, since retention would delete "
             "them: {}. `waypost checkpoints` lists them, and `waypost unpin` frees one.",
             pinned));
  }

  const ExperimentDirectory& directory_;
  Clock& clock_;
  const DiskReserve& reserve_;
  Value id_;  // It is null while the identity is missing or damaged.
};

}  // namespace

std::vector<std::string> repair_experiment(const ExperimentDirectory& directory, Clock& clock,
                                           const ClaimOptions& claim, Value default_settings) {
  const DiskReserve reserve(directory.fs(), directory.path());
  RetryOnFullFileSystem spending = reserve.spent_when_full(
      "A repair needs as much room as the journal takes. It is safe to move the lowest-numbered "
      "checkpoint of a trial that has several to another disk.");
  const ExperimentDirectory seen = directory.seen_through(spending);
  return Repair(seen, clock, reserve).run(claim, std::move(default_settings));
}

}  // namespace waypost
