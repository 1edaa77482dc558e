#pragma once

#include <functional>

#include "base/value.h"

namespace waypost {

using Hook = std::function<Value(const Value& request)>;

// The parts of a search that are the user's own code. Each may be empty, and may throw.
struct SearchHooks {
  // Takes a config, and returns it with each "$computed" value filled in.
  Hook compute_config;
  // Takes a config, and returns the resources of each of the trial's ranks.
  Hook resources_for;
  // Takes {"config", "redraw", "seed"}, and returns a clone's config.
  Hook explore;
  // Takes {"id", "config"}, where the config is a random one. Returns a config, null for "not now",
  // or "finished".
  Hook suggest;
  // Takes {"index", "id", "config", "parameters"}. Returns {"name", "directory"}, either of which
  // may be null.
  Hook name_trial;
  // Takes {"trial", "result", "decision", "must_stop"} once for each iteration, with the built-in
  // rules' decision. Returns another decision, "stopper" if a stopper of the user's stops the
  // trial, or null.
  Hook decide;
  // Returns the index of the pending or paused trial that is to run next, or null. The built-in
  // scheduler then has no say in that.
  Hook choose;
  // Takes {"trial", "result", "capacity"} for each new result of a trial that goes on. Returns the
  // resources that the trial is to have, or null.
  Hook resize;
};

}  // namespace waypost
