#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/text.h"
#include "base/warning.h"
#include "bindings.h"
#include "buckets.h"
#include "os/gpus.h"
#include "os/limits.h"
#include "values.h"
#include "waypost/error.h"

namespace waypost::python {
namespace {

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
      return "UsageError";
    case ErrorKind::kStorage:
      return "StorageError";
    case ErrorKind::kDamaged:
      return "DamagedError";
    case ErrorKind::kBusy:
      return "BusyError";
    default:
      return "WaypostError";
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("waypost._util.errors").attr(class_name(error.kind()));
    const nb::object instance = type(to_str(with_limit_advice(error).what()));
    if (error.kind() == ErrorKind::kStorage && error.system_code() != 0) {
      instance.attr("errno") = error.system_code();
    }
    PyErr_SetObject(type.ptr(), instance.ptr());
  } catch (const std::bad_alloc& error) {
    const std::string message =
        text("Waypost has run out of memory. {}", limit_advice(error.what()));
    PyErr_SetObject(PyExc_MemoryError, to_str(trim(message)).ptr());
  }
}

// Returns the warning's topic, and its text or None if it is silenced.
nb::tuple word_warning(std::string kind, std::string subject, std::string message) {
  const Warning warning{std::move(kind), std::move(subject), std::move(message)};
  const std::optional<std::string> shown = SilencedWarnings::from_environment().text_of(warning);
  return nb::make_tuple(warning.topic(), shown);
}

}  // namespace

void on_wait(const std::string& reason) {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  log_awaited_uploads();
  if (!reason.empty()) nb::module_::import_("waypost._util.log").attr("warn_once")(to_str(reason));
}

}  // namespace waypost::python

NB_MODULE(_core, module) {
  using namespace waypost::python;
  // Daemon threads and tracebacks may hold the module's objects at exit. That is not a leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("VERSION") = WAYPOST_VERSION;
  module.def("word_warning", word_warning);
  module.def("limit_advice",
             [](nb::handle failure) { return to_str(waypost::limit_advice(from_str(failure))); });
  module.def("users_descriptor_limit", waypost::users_descriptor_limit);
  module.def("gpu_count", [] { return waypost::allowed_gpus().size(); });
  bind_values(module);
  bind_sources(module);
  bind_readers(module);
  bind_tensors(module);
  bind_files(module);
  bind_buckets(module);
  bind_goodput(module);
  bind_managers(module);
  bind_syncing(module);
  bind_results(module);
  bind_runs(module);
  bind_page(module);
  bind_experiments(module);
  bind_repair(module);
  bind_commands(module);
  bind_agents(module);
  bind_frameworks(module);
  bind_workers(module);
  bind_samplers(module);
}
