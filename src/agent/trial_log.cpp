#include "agent/trial_log.h"

#include "base/fail.h"
#include "fs/files.h"
#include "os/limits.h"

namespace waypost {
namespace {

constexpr std::size_t kLongestShownLine = 2000;

}  // namespace

TrialLog::TrialLog(const ExperimentDirectory& experiment, Console& console, LogOptions options,
                   const command::StartTrial& start, std::size_t rank)
    : fs_(experiment.fs()),
      console_(console),
      options_(std::move(options)),
      directory_(experiment.trial_path(start.directory)),
      trial_name_(rank > 0 ? text("{} rank {}", start.name, rank) : start.name) {
  for (std::string& name : options_.names) name += rank > 0 ? text(".rank{}", rank) : "";
  for (std::size_t stream = 0; options_.create_empty && stream < files_.size(); ++stream) {
    append_to_file(stream, {});
  }
}

void TrialLog::write(Stream stream, std::string_view bytes) {
  const auto index = static_cast<std::size_t>(stream);
  append_to_file(index, bytes);
  std::string& line = partial_lines_[index];
  for (const char c : bytes) {
    if (c == '\n') {
      show(index);
      continue;
    }
    // A progress bar redraws itself after a carriage return; only its last state is shown.
    if (line.ends_with('\r')) line.clear();
    if (line.size() < kLongestShownLine || c == '\r') line += c;
  }
}

void TrialLog::finish() {
  for (std::size_t stream = 0; stream < files_.size(); ++stream) show(stream);
}

void TrialLog::show(std::size_t stream) {
  std::string& line = partial_lines_[stream];
  if (line.ends_with('\r')) line.pop_back();
  if (!line.empty()) console_.line(trial_name_, line);
  line.clear();
}

void TrialLog::append_to_file(std::size_t stream, std::string_view bytes) {
  if (is_full_[stream]) return;
  try {
    const std::string& name = options_.names[stream];
    if (!files_[stream]) {
      fs_.make_directory(directory_);  // The worker may not have created it yet.
      files_[stream] =
          fs_.open_to_append(name.starts_with('/') ? name : join_path(directory_, name));
    }
    append_within_limit(stream, bytes);
  } catch (const Error& error) {
    if (std::exchange(has_warned_, true)) return;
    console_.notice(
        text("The log of {} is incomplete. {}", trial_name_, with_limit_advice(error).what()));
  }
}

// The limit applies to the file's size, since several attempts and both streams may share the file.
void TrialLog::append_within_limit(std::size_t stream, std::string_view bytes) {
  File& file = *files_[stream];
  const std::uint64_t size = file.info().size;
  if (size + bytes.size() <= options_.max_bytes) {
    file.append(bytes);
    return;
  }
  is_full_[stream] = true;
  const std::string notice = text(
      "The {} log of {} has reached {}, so later output is not written to it. Set "
      "WAYPOST_MAX_LOG_BYTES to raise the limit.",
      options_.names[stream], trial_name_, readable_bytes(static_cast<double>(options_.max_bytes)));
  console_.notice(notice);
  if (size <= options_.max_bytes)
    file.append(text("{}\n{}\n", bytes.substr(0, options_.max_bytes - size), notice));
}

}  // namespace waypost
