#include "buckets.h"
#include "follower.h"
#include "values.h"
#include "views/page_data.h"

namespace waypost::python {
namespace {

nb::object page_tuple(const PageData& data) {
  return nb::make_tuple(nb::bytes(data.json.data(), data.json.size()), to_python(data.index));
}

}  // namespace

void bind_page(nb::module_& module) {
  module.def("read_page_data", [](nb::handle path) {
    const ExperimentDirectory directory = experiment_at(path);
    return page_tuple(without_gil([&] { return read_page_data(directory); }));
  });
  nb::class_<Follower<PageReader>>(module, "PageReader")
      .def(nb::init<nb::handle>())
      .def("refresh", [](Follower<PageReader>& self) {
        const std::optional<PageData> data = self.refresh();
        return data ? page_tuple(*data) : nb::none();
      });
}

}  // namespace waypost::python
