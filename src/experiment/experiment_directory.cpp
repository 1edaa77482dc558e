#include "experiment/experiment_directory.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/json.h"
#include "experiment/experiment_reader.h"
#include "fs/files.h"
#include "os/mounts.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::string_view kCacheMarkName = ".waypost-cache";
constexpr std::string_view kFormat = "waypost-experiment";
constexpr std::int64_t kVersion = 1;
constexpr std::uint64_t kMaxIdentityBytes = 1U << 20U;

}  // namespace

ExperimentDirectory::ExperimentDirectory(FileSystem& fs, std::string path,
                                         std::shared_ptr<Bucket> bucket)
    : fs_(fs),
      path_(std::move(path)),
      bucket_(std::move(bucket)),
      bucket_files_(bucket_ ? std::make_unique<BucketFiles>(*bucket_) : nullptr) {}

std::string ExperimentDirectory::trial_path(const std::string& name) const {
  return join_path(join_path(path_, kTrialsName), name);
}

std::string ExperimentDirectory::journal_path() const { return join_path(path_, kJournalName); }

std::optional<std::string> ExperimentDirectory::id() const {
  const std::string path = join_path(path_, kIdentityName);
  const std::optional<std::string> json = read_file(records(), path, kMaxIdentityBytes);
  if (!json) return std::nullopt;
  Value identity;
  if (error_of([&] { identity = parse_json(*json); }) || !identity.is_map() ||
      identity["format"] != kFormat) {
    refuse(
        "{} is damaged or was not written by Waypost. Run `waypost repair` on its directory, or "
        "choose another name or storage_path.",
        path);
  }
  if (identity["version"] != kVersion) {
    fail(ErrorKind::kUnsupported,
         "{} has format version {}, and this release reads version {}. Upgrade Waypost.", path,
         preview(identity["version"]), kVersion);
  }
  return identity.at("id").string();
}

void ExperimentDirectory::write_identity(const std::string& id, double time) const {
  const Value identity = Value::Map{
      {"format", kFormat}, {"version", kVersion}, {"id", id}, {"created", std::floor(time)}};
  replace_file(records(), join_path(path_, kIdentityName), to_json(identity) + "\n",
               Durability::kSynced);
}

std::string ExperimentDirectory::inbox_path() const { return join_path(path_, kInboxName); }

Ledger ExperimentDirectory::read(Ledger::Watcher watcher) const {
  Ledger ledger;
  ledger.watch(std::move(watcher));
  replay([&](const Fact& fact) { ledger.replay(fact); });
  return ledger;
}

bool ExperimentDirectory::replay(const std::function<void(const Fact&)>& visit) const {
  ExperimentReader reader(*this, {.reset = [] {}, .apply = visit});
  reader.refresh();
  return reader.is_live();
}

std::unique_ptr<Journal> ExperimentDirectory::claim(Clock& clock, const ClaimOptions& options,
                                                    IfExists existing, Console& console) const {
  require_commit_support(path_, bucket_ ? StoreUse::kWritesToCache : StoreUse::kWrites);
  const bool resume = existing == IfExists::kResume;
  // The identity is checked last, since another process may be creating the experiment right now.
  const bool was_vacant = (bucket_ && holds_experiment()) || is_vacant();
  if (!holds_experiment() && !was_vacant) {
    refuse(
        "{} has a journal or trials directory but no {}. If Waypost made it, run `waypost repair` "
        "on it. Otherwise choose another name or storage_path.",
        path_, kIdentityName);
  }
  if (bucket_ && !resume && holds_experiment()) {
    refuse(
        "{} holds an experiment already, and a bucket cannot rename it aside. Pass resume=True, "
        "choose another name, or delete it.",
        bucket_->url_of(path_));
  }
  auto journal = std::make_unique<Journal>(records(), clock, journal_path(), options);
  if (!resume && holds_experiment()) {
    const std::string aside = move_aside(clock.wall());
    journal->release_at(ExperimentDirectory(fs_, aside).journal_path());
    console.notice(
        text("{} held an earlier experiment, so it has been renamed to {}. Pass resume=True to "
             "continue an experiment instead.",
             path_, aside));
    journal = std::make_unique<Journal>(records(), clock, journal_path(), options);
  }
  if (!holds_experiment()) write_identity(text("{:016x}", fresh_entropy()), clock.wall());
  if (bucket_) adopt_cache(id().value_or(""));
  make_directories(fs_, join_path(path_, kTrialsName));
  return journal;
}

// A directory is vacant if it has no trials, and nothing but claims in its journal.
bool ExperimentDirectory::is_vacant() const {
  const auto is_claim = [](const std::string& name) {
    return name.find(".owner") != std::string::npos;
  };
  return std::ranges::all_of(records().list(journal_path()), is_claim) &&
         records().list(join_path(path_, kTrialsName)).empty();
}

void ExperimentDirectory::adopt_cache(const std::string& experiment_id) const {
  if (!bucket_) return;
  const std::string mark = join_path(path_, kCacheMarkName);
  const std::optional<std::string> cached_id = read_file(fs_, mark, kMaxIdentityBytes);
  if (cached_id == experiment_id) return;
  if (cached_id) remove_tree(fs_, path_);
  make_directories(fs_, path_);
  replace_file(fs_, mark, experiment_id, Durability::kSynced);
}

std::string ExperimentDirectory::move_aside(double time) const {
  const std::string stem = text("{}.{}", path_, local_date(time));
  std::string target = stem;
  for (std::size_t n = 2; !fs_.rename(path_, target); ++n) target = text("{}.{}", stem, n);
  fs_.sync_directory(parent_path(path_));
  return target;
}

}  // namespace waypost
