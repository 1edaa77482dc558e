#include "tensorflow/relocation.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "tensorflow/state_file.h"

namespace waypost {
namespace {

constexpr std::uint64_t kMaxStateBytes = 4U << 20U;
constexpr std::size_t kMaxDepth = 4;
constexpr std::string_view kFamilyPrefix = "checkpoint_";

// Returns each name in the directory, with and without its last suffix. TensorFlow's oldest format
// has no suffix.
std::set<std::string> prefixes_in(FileSystem& fs, const std::string& directory) {
  std::set<std::string> prefixes;
  for (const std::string& name : fs.list(directory)) {
    prefixes.insert({name, name.substr(0, name.rfind('.'))});
  }
  return prefixes;
}

// Matches the entries of a state file with the data files in one directory.
class Relocation {
 public:
  Relocation(FileSystem& fs, std::string directory)
      : fs_(fs), directory_(std::move(directory)), on_disk_(prefixes_in(fs, directory_)) {}

  // Returns the state with relative entries, or nothing if the newest entry has no data here.
  // Entries without data are dropped, and unlisted <family>.ckpt-<step> files are added.
  std::optional<TensorFlowState> of(const TensorFlowState& old, const std::string& family) const {
    const std::optional<std::string> newest = find(old.newest);
    if (!newest) return std::nullopt;
    // The list is built from the newest entry back, so that the last of any duplicates stays.
    TensorFlowState state{*newest};
    std::set<std::string> seen;
    const auto add = [&](const std::string& prefix, double timestamp) {
      if (!seen.insert(prefix).second) return;
      state.prefixes.push_back(prefix);
      state.timestamps.push_back(timestamp);
    };
    const bool has_times = old.timestamps.size() == old.prefixes.size();
    // TensorFlow accepts a file whose list lacks the newest entry, or ends in another.
    if (old.prefixes.empty() || find(old.prefixes.back()) != newest) add(*newest, 0);
    for (std::size_t i = old.prefixes.size(); i-- > 0;) {
      if (const auto prefix = find(old.prefixes[i]))
        add(*prefix, has_times ? old.timestamps[i] : 0);
    }
    const std::map<std::int64_t, std::string> members = family_members(family);
    for (const auto& [step, prefix] : std::views::reverse(members)) add(prefix, 0);
    // TensorFlow's CheckpointManager never deletes what is older than this time, so a recorded time
    // is kept.
    state.last_preserved = old.last_preserved != 0 ? old.last_preserved : state.timestamps.front();
    std::ranges::reverse(state.prefixes);
    std::ranges::reverse(state.timestamps);
    return state;
  }

 private:
  // Returns the end of `prefix` that leads from the directory to data files, such as "ckpt-3" or
  // "weights/ckpt-3".
  std::optional<std::string> find(const std::string& prefix) const {
    const auto has_index = [&](const std::string& relative) {
      return is_contained_path(relative) && exists(fs_, join_path(directory_, relative + ".index"));
    };
    if (has_index(prefix)) return prefix;
    std::size_t cut = prefix.find_last_of("/\\");
    if (std::string name = prefix.substr(cut + 1); !name.empty() && on_disk_.contains(name)) {
      return name;
    }
    for (std::size_t depth = 0; depth < kMaxDepth && cut != std::string::npos && cut > 0; ++depth) {
      cut = prefix.rfind('/', cut - 1);
      if (has_index(prefix.substr(cut + 1))) return prefix.substr(cut + 1);
    }
    return std::nullopt;
  }

  // Returns the family's prefixes that are on disk, by step.
  std::map<std::int64_t, std::string> family_members(const std::string& family) const {
    const std::string stem = family + ".ckpt-";
    std::map<std::int64_t, std::string> members;
    for (const std::string& prefix : on_disk_) {
      if (!prefix.starts_with(stem)) continue;
      if (const auto step = parse_integer(prefix.substr(stem.size()))) members[*step] = prefix;
    }
    return members;
  }

  FileSystem& fs_;
  std::string directory_;
  std::set<std::string> on_disk_;
};

enum class IfDataIsMissing : std::uint8_t { kFail, kSkip };

void relocate(FileSystem& fs, const std::string& path, std::uint32_t mode, PathStyle style,
              IfDataIsMissing if_missing) {
  const std::string contents = read_file(fs, path, kMaxStateBytes).value_or("");
  const std::optional<TensorFlowState> old = TensorFlowState::parse(contents);
  if (!old) return;
  const std::string name = base_name(path);
  const std::string family = name == "checkpoint" ? "model" : name.substr(kFamilyPrefix.size());
  std::optional<TensorFlowState> state = Relocation(fs, parent_path(path)).of(*old, family);
  if (!state) {
    if (if_missing == IfDataIsMissing::kSkip) return;
    refuse(
        "TensorFlow's file '{}' says that the newest model is {}, and the checkpoint's directory "
        "has no such files. Save the model into that directory, or leave '{}' out.",
        name, preview(old->newest), name);
  }
  if (style == PathStyle::kAbsolute) {
    for (std::string& prefix : state->prefixes) prefix = join_path(parent_path(path), prefix);
    state->newest = state->prefixes.back();
  }
  if (state->encode() == contents) return;
  replace_file(fs, path, state->encode(), Durability::kCached);
  fs.set_mode(path, mode);
}

}  // namespace

void relocate_tensorflow_states(FileSystem& fs, const std::string& directory, PathStyle style) {
  walk_tree(fs, directory, [&](const std::string& relative, const FileInfo& info) {
    const std::string name = base_name(relative);
    if (info.kind == FileKind::kFile && info.size <= kMaxStateBytes &&
        (name == "checkpoint" || name.starts_with(kFamilyPrefix))) {
      relocate(fs, join_path(directory, relative), info.mode, style,
               name == relative ? IfDataIsMissing::kFail : IfDataIsMissing::kSkip);
    }
    return true;
  });
}

void make_tensorflow_states_relative(FileSystem& fs, const std::string& directory) {
  relocate_tensorflow_states(fs, directory, PathStyle::kRelative);
}

}  // namespace waypost
