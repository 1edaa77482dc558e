#pragma once

#include "store/staging.h"

namespace waypost {

// Completes the files of a pending checkpoint in `directory` and returns their manifest, which it
// does not write. It hashes the staged files, writes the snapshot, and moves in the parts of the
// other ranks. Every file and subdirectory is synced afterwards, but `directory` itself is not.
//
// `directory` is the checkpoint's staged directory, or a new one if it has none. The tensor files
// of a part get its rank in their names. Of two other files with one name, the lower rank's stays.
Manifest assemble_checkpoint(FileSystem& fs, const PendingCheckpoint& pending,
                             const std::string& directory, SharedFiles& shared);

}  // namespace waypost
