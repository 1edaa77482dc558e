#include "views/run_reader.h"

#include <algorithm>

#include "base/json.h"
#include "base/paths.h"
#include "journal/claim.h"
#include "manager/disposals.h"
#include "manager/store_repair.h"
#include "views/page_columns.h"

namespace waypost {

RunReader::RunReader(FileSystem& records, Clock& clock, std::string root)
    : records_(records), clock_(clock), root_(std::move(root)), scanner_(records, root_) {}

void RunReader::read_history(Depth depth) {
  if (std::exchange(depth_, depth) != depth) {
    history_ = &no_history_;
    history_reader_.reset();
  }
  if (depth == Depth::kCheckpoints) return;
  using enum HistoryReader::Reports;
  if (!history_reader_)
    history_reader_.emplace(records_, root_, depth == Depth::kReports ? kKeep : kSkip);
  history_ = &history_reader_->refresh();
}

void RunReader::refresh(Depth depth) {
  const auto find_owner = [this] {
    return working_owner(records_, join_path(root_, kJournalName), clock_.wall());
  };
  // An owner that ends or starts while the history is read must not look killed, so it is looked
  // for both before and after.
  owner_ = find_owner();
  StoreScan scan = scanner_.scan();
  read_history(depth);
  if (auto owner = find_owner()) owner_ = std::move(owner);

  problems_.clear();
  if (const auto problem = journal_problem(scan, root_)) problems_.push_back(*problem);
  journal_is_sound_ = problems_.empty();
  Catalog& catalog = scan.catalog;
  for (const std::size_t id : scan.missing) catalog.entries.erase(id);
  for (CatalogEntry& entry : scan.unjournaled) {
    catalog.damaged.erase(entry.name);
    catalog.entries[entry.id] = std::move(entry);
  }
  settings_ = catalog.settings;
  damaged_ = damaged_entries(records_, root_, catalog);
  entries_.clear();
  for (auto& [id, entry] : catalog.entries) entries_.push_back(std::move(entry));

  if (history_reader_ && !history_reader_->damage().empty()) {
    problems_.push_back(history_reader_->damage());
  }
  if (history_reader_ && history_->attempts.empty() && is_history_lost(records_, root_, entries_)) {
    problems_.push_back(text("The history {} is missing.", join_path(root_, kHistoryName)));
  }
  report_checkpoints();
  metrics_.update(reports());
}

void RunReader::report_checkpoints() {
  if (!checkpoint_reports_.empty()) metrics_ = {};
  checkpoint_reports_.clear();
  has_steps_ = true;
  if (!history_->reports.empty()) return;
  has_steps_ = std::ranges::all_of(
      entries_, [](const CatalogEntry& entry) { return entry.label.step.has_value(); });
  for (const CatalogEntry& entry : entries_) {
    const double time = entry.label.time.value_or(0);
    checkpoint_reports_.push_back(
        {.number = entry.id,
         .step = has_steps_ ? entry.label.step.value_or(0) : entry.id,
         .time = time,
         .total_seconds = time - entries_.front().label.time.value_or(time),
         .metrics = entry.label.metrics});
  }
}

std::span<const History::Report> RunReader::reports() const {
  return history_->reports.empty() ? checkpoint_reports_ : history_->reports;
}

bool RunReader::is_owners(const History::Attempt& attempt) const {
  return &attempt == &history_->attempts.back() && owner_ && owner_->pid == attempt.pid;
}

std::string_view RunReader::state_of(const History::Attempt& attempt) const {
  if (!attempt.end) return is_owners(attempt) ? "running" : "killed";
  if (attempt.end == RunEnd::kFinished) return "finished";
  return attempt.end == RunEnd::kSignalled ? "signalled" : "failed";
}

std::optional<std::size_t> RunReader::step() const {
  const History::Attempt* last = history_->attempts.empty() ? nullptr : &history_->attempts.back();
  std::optional<std::size_t> reached;
  if (last != nullptr) reached = last->end ? last->last_step : last->first_step;
  if ((last == nullptr || !last->end) && !history_->reports.empty()) {
    reached = std::max(reached, std::optional(history_->reports.back().step));
  }
  if (entries_.empty()) return reached;
  // A resume may have passed over a newer checkpoint.
  const CheckpointLabel& newest = entries_.back().label;
  return last == nullptr || newest.time >= last->started ? std::max(reached, newest.step) : reached;
}

// The rate is that of the last minutes of the last attempt, or of its last step if that is longer.
std::optional<double> RunReader::steps_per_second() const {
  constexpr double kWindowSeconds = 600;
  const std::span<const History::Report> all = reports();
  const double started = history_->attempts.empty() ? 0 : history_->attempts.back().started;
  if (!has_steps_) return std::nullopt;
  // A step may have many reports, so each step counts from its first.
  std::optional<Moment> from;
  std::optional<Moment> to;
  for (std::size_t i = all.size(); i-- > 0;) {
    if (all[i].time <= started) break;
    if (i > 0 && all[i - 1].step == all[i].step && all[i - 1].time > started) continue;
    if (all[i].step == 0 || (to && all[i].step >= from.value_or(*to).step)) break;
    if (from && to && to->time - all[i].time > kWindowSeconds) break;
    (to ? from : to) = Moment{all[i].step, all[i].time};
  }
  if (!from || !to || to->time <= from->time) return std::nullopt;
  return static_cast<double>(to->step - from->step) / (to->time - from->time);
}

Value RunReader::describe_attempts() const {
  Value::List described;
  for (const History::Attempt& each : history_->attempts) {
    // How far a killed attempt came is known only until a resume takes its reports back.
    const bool is_last = &each == &history_->attempts.back();
    const std::optional<std::size_t> reached = is_last ? step() : std::nullopt;
    described.emplace_back(Value::Map{{"state", state_of(each)},
                                      {"detail", each.detail},
                                      {"started", each.started},
                                      {"ended", each.end ? Value(each.ended) : Value()},
                                      {"first_step", each.first_step},
                                      {"last_step", each.end ? each.last_step : reached},
                                      {"host", each.host},
                                      {"pid", each.pid},
                                      {"ranks", each.ranks}});
  }
  return described;
}

Value RunReader::summary() const {
  const History::Attempt* last = history_->attempts.empty() ? nullptr : &history_->attempts.back();
  // A manager that only saves has no attempts.
  if (last != nullptr && owner_ && !is_owners(*last)) last = nullptr;
  std::string_view state = owner_ ? "running" : "idle";
  if (last != nullptr) state = state_of(*last);

  const std::optional<std::size_t> reached = step();
  const std::optional<std::size_t> planned = history_->planned_steps;
  const std::optional<double> rate = steps_per_second();
  Value seconds_left;
  if (state != "finished" && rate && reached && planned && *planned > *reached) {
    seconds_left = static_cast<double>(*planned - *reached) / *rate;
  }
  const std::optional<std::size_t> saved = entries_.empty() ? 0 : entries_.back().label.step;
  Value unsaved;
  if (!history_->attempts.empty() && reached && saved)
    unsaved = *reached - std::min(*reached, *saved);

  const std::optional<Objective> objective = ManagerPolicy(settings_).objective();
  const std::vector<History::Report>& made = history_->reports;
  return Value::Map{{"live", owner_.has_value()},
                    {"state", state},
                    {"detail", last != nullptr ? last->detail : ""},
                    {"step", reached},
                    {"planned_steps", planned},
                    {"steps_per_second", rate},
                    {"seconds_left", seconds_left},
                    {"unsaved_steps", unsaved},
                    {"seconds", made.empty() ? Value() : made.back().total_seconds},
                    {"reports", made.size()},
                    {"reported_at", made.empty() ? Value() : made.back().time},
                    {"metric", objective ? objective->metric : Value()},
                    {"mode", objective ? mode_name(objective->mode) : Value()},
                    {"across", has_steps_ ? "step" : "checkpoint"},
                    {"latest", metrics_.latest()},
                    {"attempts", describe_attempts()},
                    {"settings", settings_},
                    {"damage", Value::list_of(problems_)},
                    {"journal_is_sound", journal_is_sound_}};
}

Value RunReader::storage(const Value& settings) const {
  const ManagerPolicy policy(settings.is_null() ? settings_ : settings);
  return describe_entry_disposals(policy, plan_disposals(policy, entries_, damaged_));
}

Value RunReader::rows(std::size_t first, std::size_t count) const {
  const std::span<const History::Report> rest =
      reports().subspan(std::min(first, reports().size()));
  return metrics_.rows(rest.first(std::min(count, rest.size())));
}

std::string RunReader::page_json() {
  // A name that the user chose must not be a key; see page_columns.h.
  Value page = summary();
  Value latest = page.take("latest");
  for (Value& each : latest.list()) each.set("value", page_cell(each["value"]));
  page.set("latest", std::move(latest));
  Value stored = storage({});
  Value checkpoints = stored.take("checkpoints");
  for (Value& each : checkpoints.list()) each.set("metrics", {});
  page.set("used", stored["used"]);
  page.set("checkpoints", std::move(checkpoints));
  page.set("curves", metrics_.curves());
  return to_json(page);
}

}  // namespace waypost
