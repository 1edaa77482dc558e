#pragma once

#include <nanobind/nanobind.h>

namespace waypost::python {

namespace nb = nanobind;

void bind_values(nb::module_& module);
void bind_sources(nb::module_& module);
void bind_readers(nb::module_& module);
void bind_managers(nb::module_& module);
void bind_experiments(nb::module_& module);
void bind_results(nb::module_& module);
void bind_workers(nb::module_& module);

template <class Operation>
auto without_gil(const Operation& operation) {
  const nb::gil_scoped_release released;
  return operation();
}

}  // namespace waypost::python
