#include "experiment/repair.h"

#include "buckets.h"
#include "values.h"

namespace waypost::python {

void bind_repair(nb::module_& module) {
  module.def("repair_experiment", [](nb::handle path, nb::handle default_settings) {
    const ExperimentDirectory directory = experiment_at(path);
    const Value defaults = to_value(default_settings);
    const ClaimOptions claim{.on_wait = on_wait, .is_brief = true};
    return to_python(Value::list_of(without_gil(
        [&] { return repair_experiment(directory, system_clock(), claim, defaults); })));
  });
}

}  // namespace waypost::python
