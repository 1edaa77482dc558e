#pragma once

#include "store/staging.h"

namespace waypost {

// Brings what another rank has saved into `directory` and `manifest`, synced. Its tensor files get
// the rank in their names. Of two other files with one name, the lower rank's stays.
void absorb_part(FileSystem& fs, const PendingCheckpoint& part, const std::string& directory,
                 SharedFiles& shared, Manifest& manifest);

}  // namespace waypost
