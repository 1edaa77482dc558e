#pragma once

#include <functional>
#include <string>

#include "base/value.h"
#include "fs/filesystem.h"

namespace waypost {

inline constexpr std::uint64_t kMaxRecordBytes = 64U << 20U;

// Just past a whole record. Epoch 0 is the start of an empty journal.
struct JournalPosition {
  std::size_t epoch = 0;
  std::size_t segment = 0;
  std::uint64_t offset = 0;
  std::uint64_t records = 0;

  std::string segment_path(const std::string& directory) const;
  bool operator==(const JournalPosition&) const = default;
};

// The first record of an epoch, which says where the one before it ends.
Value epoch_header(const JournalPosition& previous_end);

// Is given the text of a sound record, from just after its "seq". True if it has dealt with it.
using Shortcut = std::function<bool(std::string_view fields)>;

// Passes each fact to `visit` in order and returns where the journal ends. A torn tail is left
// out, as is whatever an owner wrote after it was replaced. Damage elsewhere throws kDamaged with
// its offset. Needs no ownership: a live journal reads as it stood at some recent moment.
JournalPosition replay_journal(FileSystem& fs, const std::string& directory,
                               const std::function<void(Value fact)>& visit,
                               const Shortcut& shortcut = {});

}  // namespace waypost
