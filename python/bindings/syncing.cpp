#include "buckets.h"
#include "experiment/file_sync.h"
#include "experiment/sync_planner.h"
#include "store/layout.h"
#include "values.h"

namespace waypost::python {
namespace {

// Returns the notices about files that could not be sent.
nb::object upload_experiment_files(nb::handle path) {
  const ExperimentDirectory directory = experiment_at(path);
  if (directory.bucket() == nullptr) return nb::list();
  Console console;
  without_gil([&] {
    FileSync files(directory, console);
    files.load_record();
    files.push_experiment_files();
  });
  Value report;
  console.take(report);
  return to_python(report["notices"]);
}

nb::object plan_tuple(const SyncPlan& plan) {
  nb::list uploads;
  for (const SyncPlan::Upload& upload : plan.uploads) {
    uploads.append(nb::make_tuple(to_str(upload.local_directory), to_str(upload.remote_directory)));
  }
  return nb::make_tuple(uploads, to_python(Value::list_of(plan.deletions)));
}

}  // namespace

// Binds what copies an experiment's files to other storage: a Syncer's plans, and a bucket's last
// uploads.
void bind_syncing(nb::module_& module) {
  module.attr("JOURNAL_NAME") = to_str(kJournalName);
  module.def("upload_experiment_files", upload_experiment_files);

  // The calls that a daemon thread makes keep the GIL, since retaking it at exit would abort.
  nb::class_<SyncPlanner>(module, "SyncPlanner")
      .def("__init__",
           [](SyncPlanner* self, nb::handle path, nb::handle remote) {
             new (self) SyncPlanner(local_filesystem(), from_str(path), from_str(remote));
           })
      .def("adopt_download",
           [](SyncPlanner& self, nb::handle download) { self.adopt_download(from_str(download)); })
      .def(
          "compare_journal",
          [](SyncPlanner& self, nb::handle download, bool resume) {
            self.compare_journal(from_str(download), resume);
          },
          nb::arg("download"), nb::arg("resume"))
      .def("plan",
           [](SyncPlanner& self, nb::handle trials) {
             const std::vector<std::string> names = to_value(trials).strings();
             return plan_tuple(without_gil([&] { return self.plan(names); }));
           })
      .def("plan_all",
           [](SyncPlanner& self) {
             return plan_tuple(without_gil([&] { return self.plan_all(); }));
           })
      .def("confirm_upload", &SyncPlanner::confirm_upload)
      .def("confirm_deletion",
           [](SyncPlanner& self, nb::handle path) { self.confirm_deletion(from_str(path)); })
      .def("clear_outbox", &SyncPlanner::clear_outbox)
      .def("unsent_trials",
           [](const SyncPlanner& self) { return to_python(Value::list_of(self.unsent_trials())); });
}

}  // namespace waypost::python
