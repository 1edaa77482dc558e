#pragma once

#include <functional>

#include "base/value.h"

namespace waypost {

using Hook = std::function<Value(const Value& request)>;

// The parts of a search that are the user's own code. Each may be empty, and may throw.
struct SearchHooks {
  Hook compute_config;  // Takes a config, and fills in each "$computed".
  Hook resources_for;   // Takes a config.
  // Takes {"config", "redraw", "seed"}, and gives a clone's config.
  Hook explore;
  // Takes {"id", "config"} with a random config. Gives a config, null for "not now", or "finished".
  Hook suggest;
  // Takes {"index", "id", "config", "parameters"}. Gives {"name", "directory"}, which may be null.
  Hook name_trial;
  // Takes {"trial", "result", "decision", "must_stop"}, once for each iteration, with the built-in
  // rules' decision. Gives another decision, "stopper" if it stops by a rule of the user's, or
  // null.
  Hook judge;
  // Gives the index of the pending or paused trial that is to run next, or null. The built-in
  // scheduler then has no say in that.
  Hook choose;
  // Takes {"trial", "result", "capacity"} for each new result of a trial that goes on. Gives the
  // resources that it is to have, or null.
  Hook resize;
};

}  // namespace waypost
