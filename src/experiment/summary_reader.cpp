#include "experiment/summary_reader.h"

#include <algorithm>
#include <span>

#include "base/json.h"

namespace waypost {
namespace {

// The limit bounds the search for a report's set of metrics, if a trial keeps using new names.
constexpr std::size_t kMaxKeptReports = 32;

}  // namespace

SummaryReader::SummaryReader(const ExperimentDirectory& directory)
    : reader_(directory,
              {.reset =
                   [this] {
                     state_ = std::make_shared<ExperimentState>();
                     runs_.clear();
                   },
               .apply = [this](const Fact& fact) { apply(fact); },
               .intercept = [this](const JournalRecord& record) { return defer(record); }}) {}

ExperimentSummary SummaryReader::refresh() {
  reader_.refresh();
  try {
    apply_all_runs();
  } catch (...) {
    reader_.invalidate();
    throw;
  }
  return {state_, reader_.is_live()};
}

// Adds the record to its trial's run, and returns true, if it is a plain report that follows on.
bool SummaryReader::defer(const JournalRecord& record) {
  const std::optional<PlainReport> report = scanner_.scan(record);
  if (!report) return false;
  auto found = runs_.find(report->trial);
  if (found == runs_.end()) {
    found = runs_.emplace(report->trial, Run{state_->trial(report->trial).iteration}).first;
  }
  Run& run = found->second;
  if (report->iteration != run.start_iteration + run.seconds.size() + 1) return false;

  auto kept = std::ranges::find(run.kept, report->metric_names, &KeptReport::metric_names);
  if (kept == run.kept.end()) {
    if (run.kept.size() == kMaxKeptReports) return false;
    kept = run.kept.insert(kept, {report->metric_names});
  }
  kept->place = run.seconds.size();
  kept->json = record.json;
  run.seconds.push_back(report->seconds);
  return true;
}

void SummaryReader::apply(const Fact& fact) {
  std::visit(
      [this]<class F>(const F& any) {
        // A clone takes over its donor's counters, so it concerns more than its own trial.
        if constexpr (requires { any.trial; } && !std::is_same_v<F, fact::Cloned>) {
          apply_run(any.trial);
        } else {
          apply_all_runs();
        }
      },
      fact);
  state_->apply(fact);
}

void SummaryReader::apply_run(std::size_t trial) {
  const auto node = runs_.extract(trial);
  if (!node) return;
  Run& run = node.mapped();
  std::ranges::sort(run.kept, {}, &KeptReport::place);
  std::size_t next = 0;
  for (const KeptReport& kept : run.kept) {
    if (kept.place > next) {
      state_->skip_results(trial, std::span(run.seconds).subspan(next, kept.place - next));
    }
    decode_facts(parse_json(kept.json), [this](const Fact& fact) { state_->apply(fact); });
    next = kept.place + 1;
  }
}

void SummaryReader::apply_all_runs() {
  while (!runs_.empty()) apply_run(runs_.begin()->first);
}

ExperimentSummary read_summary(const ExperimentDirectory& directory) {
  return SummaryReader(directory).refresh();
}

}  // namespace waypost
