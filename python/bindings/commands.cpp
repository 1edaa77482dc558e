#include "base/json.h"
#include "bindings.h"
#include "sources.h"
#include "values.h"
#include "worker/command_text.h"

namespace waypost::python {

void bind_commands(nb::module_& module) {
  module.def("fill_placeholders", [](nb::handle arguments, nb::handle config) {
    const Value values = to_value(config);
    nb::list filled;
    for (const nb::handle each : arguments) {
      filled.append(to_str(fill_placeholders(from_str(each), values)));
    }
    return filled;
  });
  module.def("metrics_in_line",
             [](nb::handle line) { return to_python(metrics_in_line(view_of(line))); });
  module.def("metrics_in_framework_line",
             [](nb::handle line) { return to_python(metrics_in_framework_line(view_of(line))); });
  module.def("visible_text", [](nb::handle line) { return to_str(visible_text(view_of(line))); });
  module.def("parse_json", [](nb::handle line) { return to_python(parse_json(view_of(line))); });
  module.def("to_json", [](nb::handle value) { return to_str(to_json(to_value(value))); });
}

}  // namespace waypost::python
