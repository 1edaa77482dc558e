#include "base/json.h"
#include "control/controller.h"
#include "experiment/summary_reader.h"
#include "fs/files.h"
#include "fuzz.h"
#include "state/summary.h"
#include "support/memory_filesystem.h"

namespace waypost::fuzz {
namespace {

enum class Checksums : std::uint8_t { kAsGiven, kRecomputed };

void replay_files(std::string_view input, Checksums checksums) {
  MemoryFileSystem fs;
  make_directories(fs, "/journal");
  std::unique_ptr<File> file;
  const std::vector<std::string_view> lines = split(input, '\n');
  for (const std::string_view& line : lines) {
    if (line.ends_with(".jsonl") && is_plain_name(line)) {
      file = fs.create(join_path("/journal", line));
    } else if (file) {
      file->append(checksums == Checksums::kRecomputed ? sealed(line) : std::string(line));
      if (&line != &lines.back()) file->append("\n");
    }
  }
  JournalPosition end;
  std::size_t count = 0;
  const auto replay = [&] {
    count = 0;
    end = replay_journal(fs, "/journal", [&](const Value& /*fact*/) { ++count; });
  };
  if (!accepts(replay)) return;
  const std::size_t before = count;
  const bool has_grown = accepts([&] {
    JournalWriter writer(fs, "/journal", end.epoch + 1, end, UINT64_MAX);
    writer.append(Value::Map{{"fact", "closed"}});
    writer.flush();
  });
  if (!has_grown) return;
  replay();
  expect(count == before + 1, "a new owner's fact follows those that it has read");
}

void write_experiment(FileSystem& fs, std::string_view input) {
  make_directories(fs, "/run/journal");
  create_new(fs, join_path("/run", kIdentityName))
      ->append(R"({"format":"waypost-experiment","version":1,"id":"0"})");
  const auto file = create_new(fs, JournalPosition{.epoch = 1}.segment_path("/run/journal"));
  std::size_t seq = 0;
  const auto append = [&](std::string_view fact) {
    if (!fact.empty()) file->append(sealed(text(R"({{"seq":{},{})", seq++, fact.substr(1))) + '\n');
  };
  append(to_json(epoch_header({})));
  for (const std::string_view line : split(input, '\n')) append(line);
}

void show(const ExperimentState& state) {
  for (const Trial& trial : state.trials()) {
    summarize_trial(state, trial, {"quality"});
    summarize_lineage(state, trial);
    for (const TrialCheckpoint& each : trial.checkpoints) summarize_checkpoint(state, trial, each);
  }
}

void resume(const ExperimentDirectory& directory) {
  Ledger ledger = directory.read();
  ControllerOptions options{.opened = {.settings = ledger.settings().stored},
                            .pool = ResourcePool(Resources(Value::Map{{"CPU", 4}}))};
  Controller controller(std::move(ledger), std::move(options), {});
  controller.start_trials({}, 4);
  for (const Command& command : controller.take_effects().commands) {
    const auto* deletion = std::get_if<command::DeleteCheckpoint>(&command);
    expect(deletion == nullptr || is_contained_path(deletion->directory + '/' + deletion->name),
           "a deletion is of something inside its trial's directory");
  }
}

}  // namespace

// The input is a journal's files. A line that ends in .jsonl begins a file of that name.
void segments(std::string_view input) {
  replay_files(input, Checksums::kAsGiven);
  replay_files(input, Checksums::kRecomputed);
}

// The input has a fact on each line, without its sequence number and checksum.
void facts(std::string_view input) {
  MemoryFileSystem fs;
  write_experiment(fs, input);
  const ExperimentDirectory directory(fs, "/run");
  std::shared_ptr<const ExperimentState> whole;
  std::shared_ptr<const ExperimentState> summary;
  accepts([&] { summary = read_summary(directory).state; });
  if (summary) accepts([&] { show(*summary); });
  if (!accepts([&] { whole = directory.read().shared_state(); })) return;
  expect(summary && summary->trials().size() == whole->trials().size(),
         "a summary finds each trial");
  for (const Trial& trial : whole->trials()) {
    const Trial& other = summary->trial(trial.index);
    expect(other.status == trial.status && other.iteration == trial.iteration &&
               other.checkpoints.size() == trial.checkpoints.size(),
           "a summary finds each trial as it is");
    expect(is_plain_name(trial.directory), "a trial is inside its experiment");
  }
  accepts([&] { show(*whole); });
  accepts([&] { resume(directory); });
}

}  // namespace waypost::fuzz
