#include "bindings.h"
#include "fs/filesystem.h"
#include "tensorflow/relocation.h"
#include "values.h"
#include "worker/sequencer.h"

namespace waypost::python {

void bind_frameworks(nb::module_& module) {
  module.def("relocate_tensorflow_states", [](nb::handle directory) {
    const std::string path = from_str(directory);
    without_gil(
        [&] { relocate_tensorflow_states(local_filesystem(), path, PathStyle::kAbsolute); });
  });

  nb::class_<Sequencer>(module, "Sequencer")
      .def(
          "__init__",
          [](Sequencer* self, nb::handle settings, nb::handle state) {
            new (self) Sequencer(to_value(settings), to_value(state));
          },
          nb::arg("settings"), nb::arg("state").none())
      .def("is_done", &Sequencer::is_done)
      .def("next",
           [](Sequencer& self) {
             const auto [first, batches, validates, checkpoints] = self.next();
             return nb::make_tuple(first, batches, validates, checkpoints);
           })
      .def("state", [](const Sequencer& self) { return to_python(self.state()); });
}

}  // namespace waypost::python
