#pragma once

#include "agent/background_store.h"
#include "experiment/experiment_directory.h"

// The commands that the controller's own process carries out, wherever the trials run.
namespace waypost {

void delete_checkpoint(BackgroundStore& store, const ExperimentDirectory& directory,
                       Console& console, const command::DeleteCheckpoint& deletion);
void record_error(BackgroundStore& store, const ExperimentDirectory& directory, Console& console,
                  const command::RecordError& record);

}  // namespace waypost
