#include "experiment/experiment_reader.h"

#include "base/fail.h"
#include "experiment/stored_trials.h"
#include "fs/nfs.h"
#include "journal/ownership.h"

namespace waypost {
namespace {

[[noreturn]] void fail_no_experiment(const ExperimentDirectory& directory) {
  if (directory.holds_experiment() && !may_be_owned(directory.records(), directory.journal_path()))
    refuse_if_journal_is_lost(directory);
  refuse("There is no experiment in {}. Give its own directory: <storage_path>/<name>.",
         directory.shown_path());
}

}  // namespace

void ExperimentReader::refresh() {
  retry_if_stale([this] {
    if (ending_ != Ending::kInvalid && read_new_facts()) return;
    ++revision_;
    handlers_.reset();
    ending_ = Ending::kNoFacts;
    read_new_facts();
  });
}

// Returns false if what the handlers have been given has turned out to be wrong. That cannot
// happen right after a reset.
bool ExperimentReader::read_new_facts() {
  // The owner is looked for on both sides of the reading, since it may end or begin meanwhile.
  const auto has_owner = [this] {
    return may_be_owned(directory_.records(), directory_.journal_path());
  };
  const bool had_owner = has_owner();
  const std::optional<std::string> id = directory_.id();
  if (!id) fail_no_experiment(directory_);
  if (ending_ == Ending::kNoFacts) {
    experiment_id_ = *id;
    journal_.emplace(directory_.records(), directory_.journal_path());
  }
  if (*id != experiment_id_) return false;

  // A presumed `closed` cannot be undone, so any later sign of an owner means starting over. That
  // costs one whole read for each owner that dies and is replaced.
  const bool was_presumed_closed = ending_ == Ending::kPresumedClosed;
  bool has_new_facts = false;
  bool is_continued = true;
  try {
    is_continued = journal_->read_new([&](const JournalRecord& record) {
      has_new_facts = true;
      if (!was_presumed_closed) pass_on(record);
      return !was_presumed_closed;
    });
  } catch (const Error& error) {
    const bool has_facts = journal_->last_record_end().records > 1;
    if (error.kind() != ErrorKind::kDamaged || !directory_.on_damage || !has_facts) throw;
    directory_.on_damage(error);
  }
  if (!is_continued) return false;
  if (ending_ == Ending::kNoFacts) fail_no_experiment(directory_);
  directory_.adopt_cache(*id);
  is_live_ = had_owner || has_owner();
  if (was_presumed_closed) return !has_new_facts && !is_live_;

  if (!is_live_ && ending_ == Ending::kOpenSession) {
    ++revision_;
    ending_ = Ending::kInvalid;
    handlers_.apply(fact::Closed());
    ending_ = Ending::kPresumedClosed;
  }
  return true;
}

void ExperimentReader::pass_on(const JournalRecord& record) {
  ++revision_;
  ending_ = Ending::kInvalid;  // It stays so if a handler throws in the middle of the record.
  bool is_closed = false;
  if (!handlers_.intercept || !handlers_.intercept(record)) {
    decode_facts(record.parse(), [&](const Fact& fact) {
      handlers_.apply(fact);
      is_closed = std::holds_alternative<fact::Closed>(fact);
    });
  }
  ending_ = is_closed ? Ending::kClosed : Ending::kOpenSession;
}

void require_experiment(const ExperimentDirectory& directory) {
  const std::optional<std::string> id = directory.id();
  bool has_facts = false;
  if (id) {
    JournalReader(directory.records(), directory.journal_path())
        .read_new([&](const JournalRecord& /*record*/) {
          has_facts = true;
          return false;
        });
  }
  if (!has_facts) fail_no_experiment(directory);
  directory.adopt_cache(*id);
}

}  // namespace waypost
