#include "experiment/trial_directories.h"

#include "experiment/report_scanner.h"
#include "journal/reader.h"

namespace waypost {

void TrialDirectories::apply(const Fact& fact) {
  if (std::holds_alternative<fact::Opened>(fact)) {
    state_.apply(fact);
  } else if (const auto* created = std::get_if<fact::Created>(&fact)) {
    state_.apply(fact::Created{.trial = created->trial, .directory = created->directory});
  } else if (const auto* cloned = std::get_if<fact::Cloned>(&fact);
             cloned != nullptr && cloned->trial >= size()) {
    state_.apply(fact::Created{.trial = cloned->trial});
  }
}

std::optional<std::string> find_trial_directory(const ExperimentDirectory& directory,
                                                const std::string& trial) {
  ReportScanner scanner;
  TrialDirectories trials;
  std::size_t checked = 0;
  std::optional<std::string> found;
  JournalReader(directory.records(), directory.journal_path())
      .read_new([&](const JournalRecord& record) {
        if (scanner.scan(record)) return true;
        decode_facts(record.parse(), [&](const Fact& fact) { trials.apply(fact); });
        for (; checked < trials.size(); ++checked) {
          const std::string& name = trials.name(checked);
          if (trials.id(checked) == trial || name == trial) found = name;
        }
        return !found;
      });
  return found;
}

}  // namespace waypost
