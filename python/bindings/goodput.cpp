#include "elastic/goodput.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "values.h"

namespace waypost::python {

void bind_goodput(nb::module_& module) {
  nb::class_<NoiseEstimate>(module, "NoiseEstimate")
      .def(nb::init<>())
      .def_static("from_state", [](nb::handle state) { return NoiseEstimate(to_value(state)); })
      .def("state", [](const NoiseEstimate& self) { return to_python(self.to_value()); })
      .def("update", &NoiseEstimate::update)
      .def("noise", [](const NoiseEstimate& self) {
        const GradientNoise noise = self.noise();
        return std::pair(noise.signal, noise.variance);
      });
  module.def("gain", [](double signal, double variance, double scale) {
    return GradientNoise{signal, variance}.gain(scale);
  });
  module.def("learning_rate_factor", learning_rate_factor);
  module.def("next_batching", [](nb::handle profile, std::size_t nodes, std::size_t ranks,
                                 std::size_t local, std::size_t extra_passes) {
    const Goodput goodput(JobProfile::from_value(to_value(profile)));
    const Batching next = goodput.next_batching({nodes, ranks}, {local, extra_passes});
    return std::pair(next.local, next.extra_passes);
  });
}

}  // namespace waypost::python
