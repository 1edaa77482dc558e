#pragma once

#include "numeric/objective.h"

namespace waypost {

// Returns the direction in which a metric of this name usually improves, such as kMin for
// "val_loss", or nothing if the name does not tell. Only warnings may rely on it.
std::optional<Mode> usual_mode(std::string_view metric);

}  // namespace waypost
