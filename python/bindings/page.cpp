#include "buckets.h"
#include "values.h"
#include "views/page_data.h"

namespace waypost::python {

void bind_page(nb::module_& module) {
  module.def("read_page_data", [](nb::handle path) {
    const ExperimentDirectory directory = experiment_at(path);
    const PageData data = without_gil([&] { return read_page_data(directory); });
    return nb::make_tuple(nb::bytes(data.json.data(), data.json.size()), to_python(data.index));
  });
}

}  // namespace waypost::python
