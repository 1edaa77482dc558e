#include "manager/history.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "journal/ownership.h"
#include "os/machine.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::chrono::milliseconds kHistorySyncPeriod(1000);
constexpr std::array<std::string_view, 3> kEndNames{"finished", "signalled", "failed"};

RunEnd parse_end(const std::string& name) {
  const auto* const found = std::ranges::find(kEndNames, name);
  if (found == kEndNames.end()) refuse("A run cannot end as {}.", preview(name));
  return static_cast<RunEnd>(found - kEndNames.begin());
}

}  // namespace

void History::apply(Value fact) {
  const std::string kind = fact.at("fact").string();
  const auto take_back = [this](std::size_t Report::* field, std::size_t from) {
    while (!reports.empty() && reports.back().*field >= from) reports.pop_back();
  };
  if (kind == "reported") {
    // After a failed write, a report may have been written twice.
    take_back(&Report::number, fact.at("number").count());
    const double time = fact.at("time").number();
    const double started = attempts.empty() ? time : attempts.back().started;
    const Report* last = reports.empty() ? nullptr : &reports.back();
    const double since = last != nullptr ? std::max(last->time, started) : started;
    reports.push_back({fact.at("number").count(), fact.at("step").count(), time,
                       (last != nullptr ? last->total_seconds : 0) + std::max(0.0, time - since),
                       fact.take("metrics"), fact["after_loop"].is_true()});
  } else if (kind == "started") {
    const std::size_t step = fact.at("step").count();
    if (const std::optional<std::size_t> number = fact["number"].optional_count()) {
      take_back(&Report::number, *number);
    } else {
      take_back(&Report::step, step + 1);
      while (!reports.empty() && reports.back().is_after_loop) reports.pop_back();
    }
    attempts.push_back({.started = fact.at("time").number(),
                        .host = fact.at("host").string(),
                        .pid = fact.at("pid").integer(),
                        .ranks = fact.at("ranks").count(),
                        .first_step = step});
  } else if (kind == "loop") {
    planned_steps = fact["steps"].optional_count();
    if (!fact["new"].is_true()) return;
    for (Report& report : reports) report.step = 0;
  } else if (kind == "ended") {
    if (attempts.empty()) return;
    Attempt& attempt = attempts.back();
    attempt.end = parse_end(fact.at("as").string());
    attempt.ended = fact.at("time").number();
    attempt.last_step = fact.at("step").count();
    attempt.detail = fact.at("detail").string();
  } else {
    fail(ErrorKind::kUnsupported,
         "A run's history has a fact of the kind {}, which this release does not know. Upgrade "
         "Waypost.",
         preview(kind));
  }
}

bool meets_damage(JournalReader& reader, RecordCheck check) {
  const std::optional<Error> error = error_of([&] {
    reader.read_new([check](const JournalRecord& record) {
      if (check == RecordCheck::kAlsoOrder) record.parse();
      return true;
    });
  });
  if (error && error->kind() != ErrorKind::kDamaged) throw Error(*error);
  return error.has_value();
}

std::vector<Value> salvage_facts(JournalReader& reader) {
  std::vector<Value> salvaged;
  reader.read_past_damage([&](Value fact) {
    std::erase_if(fact.map(),
                  [](const auto& each) { return each.first == "seq" || each.first == "xxh3"; });
    salvaged.push_back(std::move(fact));
  });
  return salvaged;
}

HistoryReader::HistoryReader(FileSystem& fs, const std::string& root, Reports reports)
    : fs_(fs), directory_(join_path(root, kHistoryName)), reports_(reports) {}

void HistoryReader::apply(Value fact) {
  if (fact["fact"] == "epoch") return;
  history_.apply(std::move(fact));
  if (reports_ == Reports::kSkip) history_.reports.clear();
}

const History& HistoryReader::refresh() {
  const auto visit = [this](const JournalRecord& record) {
    // The kind follows the record's number, so a report can be skipped without parsing it.
    const std::string_view kind = record.json.substr(record.json.find(',') + 1);
    if (reports_ == Reports::kKeep || !kind.starts_with(R"("fact":"reported")")) {
      apply(record.parse());
    }
    return true;
  };
  try {
    if (reader_ && damage_.empty() && reader_->read_new(visit)) return history_;
    history_ = {};
    damage_.clear();
    reader_.emplace(fs_, directory_).read_new(visit);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged || !reader_) throw;
    damage_ = text("Some reported metrics are lost, because {} is damaged.", directory_);
    reader_->read_past_damage([this](Value fact) { apply(std::move(fact)); });
  }
  return history_;
}

HistoryWriter::HistoryWriter(FileSystem& fs, Clock& clock, const std::string& root,
                             const Start& start, Notify notify)
    : fs_(fs),
      clock_(clock),
      directory_(join_path(root, kHistoryName)),
      notify_(std::move(notify)) {
  // No report has a number as high as the count of records.
  next_number_ = start.next_number ? *start.next_number : open();
  append(Value::Map{{"fact", "started"},
                    {"host", host_name()},
                    {"pid", ::getpid()},
                    {"ranks", start.ranks},
                    {"step", start.step},
                    {"number", start.next_number}});
  sync();
  syncer_.emplace(kHistorySyncPeriod, [this] { sync(); });
}

std::size_t HistoryWriter::next_number() const {
  const std::scoped_lock lock(mutex_);
  return next_number_;
}

void HistoryWriter::begin_loop(std::optional<std::size_t> steps, bool is_new) {
  append(Value::Map{{"fact", "loop"}, {"steps", steps}, {"new", is_new}});
}

void HistoryWriter::report(std::size_t step, Value metrics, bool is_after_loop) {
  std::unique_lock lock(mutex_);
  Value fact = Value::Map{{"fact", "reported"}, {"number", next_number_++}, {"step", step}};
  lock.unlock();
  if (is_after_loop) fact.set("after_loop", true);
  fact.set("metrics", std::move(metrics));
  append(std::move(fact));
}

void HistoryWriter::end(std::size_t step, RunEnd end, const std::string& detail) {
  append(Value::Map{{"fact", "ended"},
                    {"step", step},
                    {"as", kEndNames.at(static_cast<std::size_t>(end))},
                    {"detail", detail}});
  sync();
}

void HistoryWriter::append(Value fact) {
  fact.set("time", to_whole_microseconds(clock_.wall()));
  const std::scoped_lock lock(mutex_);
  unsynced_.push_back(std::move(fact));
}

// Begins an epoch, and returns how many records there are. The sound records that follow any damage
// are written again at its start.
std::size_t HistoryWriter::open() {
  make_directories(fs_, directory_);
  JournalReader reader(fs_, directory_);
  std::vector<Value> salvaged;
  const bool is_damaged = meets_damage(reader, RecordCheck::kChecksum);
  if (is_damaged) {
    notify_(text("Some reported metrics are lost, because {} is damaged.", directory_));
    salvaged = salvage_facts(reader);
  }
  const JournalPosition end = is_damaged ? reader.last_record_end() : reader.position();
  auto writer = std::make_unique<JournalWriter>(fs_, directory_, latest_epoch(fs_, directory_) + 1,
                                                end, fs_.log_file_bytes());
  for (Value& fact : salvaged) writer->append(std::move(fact));
  writer->flush();
  writer_ = std::move(writer);
  return end.records + salvaged.size();
}

void HistoryWriter::sync() {
  const std::scoped_lock one_at_a_time(sync_mutex_);
  std::unique_lock lock(mutex_);
  std::vector<Value> facts = std::exchange(unsynced_, {});
  lock.unlock();
  if (facts.empty()) return;
  const std::optional<Error> error = error_of([&] {
    if (!writer_) open();
    for (const Value& fact : facts) writer_->append(fact);
    writer_->flush();
    writer_->sync();
  });
  if (!error) return;
  writer_.reset();
  notify_(text("The reported metrics could not be written, and will be tried again. {}",
               error->what()));
  lock.lock();
  std::ranges::move(unsynced_, std::back_inserter(facts));
  unsynced_ = std::move(facts);
}

}  // namespace waypost
