#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace waypost::python {

namespace nb = nanobind;

void bind_values(nb::module_& module);
void bind_sources(nb::module_& module);
void bind_readers(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_files(nb::module_& module);
void bind_buckets(nb::module_& module);
void bind_goodput(nb::module_& module);
void bind_managers(nb::module_& module);
void bind_experiments(nb::module_& module);
void bind_repair(nb::module_& module);
void bind_results(nb::module_& module);
void bind_syncing(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_runs(nb::module_& module);
void bind_page(nb::module_& module);
void bind_agents(nb::module_& module);
void bind_frameworks(nb::module_& module);
void bind_workers(nb::module_& module);
void bind_samplers(nb::module_& module);

// The callback for the engine's waits. It lets Ctrl-C end a wait, and logs the reason if there is
// one. Call it without the GIL.
void on_wait(const std::string& reason);

template <class Operation>
auto without_gil(const Operation& operation) {
  const nb::gil_scoped_release released;
  return operation();
}

}  // namespace waypost::python
