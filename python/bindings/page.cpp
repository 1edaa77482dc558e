#include "buckets.h"
#include "follower.h"
#include "results.h"
#include "values.h"
#include "views/chart_data.h"
#include "views/page_data.h"
#include "views/safe_text.h"

namespace waypost::python {

void bind_page(nb::module_& module) {
  module.def("chart_text", [](nb::handle raw) { return to_str(chart_text(from_str(raw))); });
  module.def("chart_data", [](const Results& results, nb::handle metrics) {
    return to_python(read_chart_data(*results.state, to_value(metrics).strings()));
  });
  module.def("chart_importances", [](const Results& results, nb::handle metric, nb::handle mode) {
    const Objective objective{from_str(metric), parse_mode(from_str(mode))};
    return to_python(chart_importances(*results.state, objective));
  });
  nb::class_<Follower<PageReader>>(module, "PageReader")
      .def(nb::init<nb::handle>())
      .def("importances",
           [](const Follower<PageReader>& self) {
             return to_python(without_gil([&] { return self.reader().importances(); }));
           })
      .def("refresh", [](Follower<PageReader>& self) -> nb::object {
        const std::optional<PageData> data = self.refresh();
        if (!data) return nb::none();
        return nb::make_tuple(nb::bytes(data->json.data(), data->json.size()),
                              to_python(data->index));
      });
}

}  // namespace waypost::python
