#include "views/trial_files.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "fs/files.h"
#include "views/tensorboard.h"

namespace waypost {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
// A new column means rewriting the files. Below this many rows that happens at once, and above it
// only when the number of rows has doubled or the trial is idle.
constexpr std::size_t kCheapRows = 1000;

Value::Map without_config(Value result) {
  std::erase_if(result.map(), [](const auto& member) { return member.first == "config"; });
  return flattened(result);
}

}  // namespace

void TrialFiles::write_params(const std::vector<Value>& configs) {
  fs_.make_directory(directory_);
  install(params_, json_line(configs.back()), [&](std::string_view found) {
    return std::ranges::any_of(configs,
                               [&](const Value& each) { return json_line(each) == found; });
  });
  if (params_.is_put_off) put_off_configs_ = configs;
}

void TrialFiles::write_results(std::size_t unchanged_rows, Activity activity, const Rows& rows) {
  activity_ = activity;
  if (params_.is_put_off) write_params(std::exchange(put_off_configs_, {}));
  if (rows_ > 0 && unchanged_rows >= rows_ && !json_.is_put_off && !csv_.is_put_off) {
    Text added;
    rows(rows_, [&](const ResultRow& row) { render(row, added); });
    const bool widens = lacks_columns_ && (activity == Activity::kIdle || rows_ < kCheapRows ||
                                           rows_ >= 2 * rows_at_rewrite_);
    if (!widens && append(json_, added.json) && append(csv_, added.csv) &&
        append(events_, added.events)) {
      return;
    }
  }
  rewrite(rows);
}

void TrialFiles::rewrite(const Rows& rows) {
  Text all;
  columns_ = {};
  rows(0, [&](const ResultRow& row) { columns_.add(without_config(row.result)); });
  columns_.append_header(all.csv);
  rows_ = 0;
  lacks_columns_ = false;
  rows(0, [&](const ResultRow& row) { render(row, all); });
  rows_at_rewrite_ = rows_;
  const auto is_ours = [this](std::string_view found) {
    return found.find(trial_id_) != std::string_view::npos &&
           found.find("iterations_since_restore") != std::string_view::npos;
  };
  install(json_, all.json, is_ours);
  install(csv_, all.csv, is_ours);
  install_events(all.events);
}

void TrialFiles::render(const ResultRow& row, Text& out) {
  const Value::Map flat = without_config(row.result);
  if (rows_++ == 0)
    tensorboard::append_header(out.events, row.time, flattened(row.result["config"]));
  lacks_columns_ = lacks_columns_ || !columns_.covers(flat);
  out.json += json_line(row.result);
  columns_.append_row(out.csv, flat);
  tensorboard::append_result(out.events, row.time, flat);
}

// Gives the file these contents, unless it turns out to be the trial's own.
void TrialFiles::install(Output& output, std::string_view contents,
                         const std::function<bool(std::string_view)>& is_ours) {
  output.is_put_off = false;
  if (output.is_foreign) return;
  const std::string path = join_path(directory_, output.name);
  const std::uint64_t size_as_left = std::exchange(output.size, contents.size());
  if (const std::unique_ptr<File> file = contents.empty() ? nullptr : fs_.create(path)) {
    // If a full disk left the file empty, it would be taken for the trial's own.
    if (const std::optional<Error> error = error_of([&] { file->append(contents); })) {
      fs_.remove(path);
      throw Error(*error);
    }
    return;
  }
  const std::optional<std::string> found = read_file(fs_, path, UINT64_MAX);
  if (!found || *found == contents) return;
  // An empty file may be one that the trial has opened and not flushed yet.
  output.is_put_off = found->empty() && activity_ == Activity::kRunning;
  if (output.is_put_off) return;
  const bool was_added_to = size_as_left > 0 && found->size() > size_as_left;
  // A power cut may have left Waypost's own file short, or filled with zeros.
  if (contents.starts_with(*found) || found->starts_with('\0') ||
      (is_ours(*found) && !was_added_to)) {
    replace_file(fs_, path, contents, Durability::kCached);
  } else {
    output.is_foreign = true;
    conflicts_.push_back(output.name);
  }
}

// Changed contents need a new file name, since a running TensorBoard reads each byte only once.
void TrialFiles::install_events(std::string_view contents) {
  std::int64_t revision = 0;
  std::vector<std::string> earlier = fs_.list(directory_);
  std::erase_if(earlier, [](const std::string& name) {
    return !name.starts_with(kEventsPrefix) || !name.ends_with(kTransientSuffix);
  });
  if (!earlier.empty()) {
    const std::string path = join_path(directory_, earlier.back());
    const std::string found = read_file(fs_, path, UINT64_MAX).value_or("");
    revision = parse_integer(split(earlier.back(), '.')[3]).value_or(0) + 1;
    if (contents.starts_with(found)) {
      events_ = {earlier.back(), found.size()};
      earlier.pop_back();
      contents.remove_prefix(found.size());
      revision = -1;
    }
  }
  if (revision >= 0) events_ = {text("{}{:010}{}", kEventsPrefix, revision, kTransientSuffix)};
  append(events_, contents);
  for (const std::string& name : earlier) fs_.remove(join_path(directory_, name));
}

// Returns false, and appends nothing, if the file's size has changed since the last write.
bool TrialFiles::append(Output& output, std::string_view bytes) {
  if (output.is_foreign || bytes.empty()) return true;
  const std::unique_ptr<File> file = fs_.open_to_append(join_path(directory_, output.name));
  if (file->info().size != output.size) return false;
  file->append(bytes);
  output.size += bytes.size();
  return true;
}

}  // namespace waypost
