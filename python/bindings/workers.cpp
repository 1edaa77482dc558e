#include <fcntl.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <sys/mman.h>

#include <cstdio>

#include "base/fail.h"
#include "os/huge_pages.h"
#include "sources.h"
#include "values.h"
#include "worker/step_loop.h"
#include "worker/supervisor.h"
#include "worker/trial_client.h"

namespace waypost::python {
namespace {

int fork_interpreter() {
  PyOS_BeforeFork();
  const int pid = ::fork();
  const int code = errno;
  if (pid == 0) {
    PyOS_AfterFork_Child();
  } else {
    PyOS_AfterFork_Parent();
  }
  errno = code;
  return pid;
}

// Makes a request without the GIL, and returns its answer as (stop, save).
template <class Request>
std::pair<bool, bool> stop_and_save(const Request& request) {
  const TrialClient::Answer answer = without_gil(request);
  return {answer.stop, answer.save};
}

void bind_step_loop(nb::module_& module) {
  nb::class_<StepLoop>(module, "StepLoop")
      .def(
          "__init__",
          [](StepLoop* self, nb::handle cursor, bool is_saved) {
            new (self) StepLoop(to_value(cursor), {.is_saved = is_saved});
          },
          nb::arg("cursor").none(), nb::kw_only(), nb::arg("is_saved"))
      .def_prop_ro("steps_done", &StepLoop::steps_done)
      .def_prop_ro("resumes", &StepLoop::resumes)
      .def_prop_ro("has_begun", &StepLoop::has_begun)
      .def_prop_ro("is_inside", &StepLoop::is_inside)
      .def("may_be_baseline", &StepLoop::may_be_baseline)
      .def(
          "begin_report",
          [](StepLoop& self, bool is_unchanged) {
            return self.begin_report(is_unchanged ? StepLoop::State::kUnchanged
                                                  : StepLoop::State::kChanged);
          },
          nb::kw_only(), nb::arg("is_unchanged"))
      .def("can_pause", &StepLoop::can_pause)
      .def(
          "end_report",
          [](StepLoop& self, bool must_stop, bool is_returned) {
            return self.end_report({.must_stop = must_stop, .is_returned = is_returned});
          },
          nb::kw_only(), nb::arg("must_stop"), nb::arg("is_returned"))
      .def("begin", &StepLoop::begin, nb::arg("count").none())
      .def("is_over", &StepLoop::is_over)
      .def("begin_step", &StepLoop::begin_step)
      .def("end_step", &StepLoop::end_step)
      .def("leave", &StepLoop::leave)
      .def("begin_pass", &StepLoop::begin_pass)
      .def("is_valid", &StepLoop::is_valid)
      .def("end_batch", &StepLoop::end_batch)
      .def("pass_save_point", &StepLoop::pass_save_point)
      .def("saves_at_return", &StepLoop::saves_at_return)
      .def("note_saved", &StepLoop::note_saved)
      .def("cursor_at_report",
           [](const StepLoop& self) { return to_python(self.cursor_at_report()); })
      .def("cursor_at_save", [](const StepLoop& self) { return to_python(self.cursor_at_save()); })
      .def("cursor_at_return",
           [](const StepLoop& self) { return to_python(self.cursor_at_return()); });
}

}  // namespace

void bind_workers(nb::module_& module) {
  bind_step_loop(module);
  module.attr("PROTOCOL_VERSION") = kProtocolVersion;
  module.attr("MAX_MESSAGE_BYTES") = kMaxMessageBytes;
  module.attr("CHANNEL_DESCRIPTOR") = kChannelDescriptor;
  module.attr("PAYLOAD_DESCRIPTOR") = kPayloadDescriptor;
  // Python lacks os.memfd_create where it was built for an old C library, as conda's is.
  module.def("new_payload_descriptor", [] {
    const int descriptor = ::memfd_create("waypost-trainable", MFD_CLOEXEC);
    if (descriptor < 0) fail_system("make a file in memory for the trainable");
    return descriptor;
  });
  module.def("die_with_parent", die_with_parent);
  module.def("obey_only_termination_from", obey_only_termination_from);
  module.def("supervise", [](const std::string& spawn_reason) {
    return to_python(supervise(fork_interpreter, spawn_reason));
  });
  module.def("with_huge_pages", [](nb::handle load) {
    const HeapCollapser collapser;
    return load();
  });
  module.def("flush_c_streams", [] { std::fflush(nullptr); });

  nb::class_<TrialClient>(module, "TrialClient")
      .def("__init__",
           [](TrialClient* self, int descriptor) {
             // Programs that the trial runs must not inherit the channel.
             ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
             new (self) TrialClient(Descriptor(descriptor));
           })
      .def("make_directory", &TrialClient::make_directory)
      .def("new_staging_directory",
           [](TrialClient& self) { return to_str(self.new_staging_directory()); })
      .def("announce_tracking",
           [](TrialClient& self) { without_gil([&] { self.announce_tracking(); }); })
      .def_prop_ro("is_ended", &TrialClient::is_ended)
      .def_prop_ro("is_signalled", &TrialClient::is_signalled)
      .def("note_signal", &TrialClient::note_signal)
      .def("resumed_source",
           [](const TrialClient& self) { return Source{{.state = self.resumed_state()}}; })
      .def("next_trial",
           [](TrialClient& self) {
             return to_python(without_gil([&] { return self.next_trial(); }));
           })
      .def(
          "report",
          [](TrialClient& self, nb::handle metrics, nb::handle simplify, bool tracked,
             bool can_pause, const Source* checkpoint, nb::handle cursor) {
            Value encoded = encode_metrics(metrics, simplify);
            const TrialClient::ReportOptions options{
                .tracked = tracked,
                .can_pause = can_pause,
                .checkpoint = checkpoint != nullptr ? &checkpoint->source : nullptr,
                .cursor = to_value(cursor)};
            return stop_and_save([&] { return self.report(std::move(encoded), options); });
          },
          nb::arg("metrics"), nb::arg("simplify"), nb::kw_only(), nb::arg("tracked"),
          nb::arg("can_pause"), nb::arg("checkpoint") = nb::none(), nb::arg("cursor") = nb::none())
      .def("report_returned",
           [](TrialClient& self, nb::handle metrics, nb::handle simplify) {
             self.report_returned(encode_metrics(metrics, simplify));
           })
      .def(
          "save_point",
          [](TrialClient& self, std::size_t steps, bool scored, bool must_save, bool returned,
             std::optional<bool> is_due) {
            const TrialClient::SavePoint point{.steps = steps,
                                               .scored = scored,
                                               .must_save = must_save,
                                               .returned = returned,
                                               .is_due = is_due};
            return stop_and_save([&] { return self.save_point(point); });
          },
          nb::arg("steps"), nb::kw_only(), nb::arg("scored"), nb::arg("must_save") = false,
          nb::arg("returned") = false, nb::arg("is_due") = nb::none())
      .def(
          "mid_step",
          [](TrialClient& self, std::size_t steps, bool scored) {
            return stop_and_save([&] { return self.mid_step(steps, scored); });
          },
          nb::arg("steps"), nb::kw_only(), nb::arg("scored"))
      .def(
          "gather",
          [](TrialClient& self, const std::string& activity, nb::handle value) {
            Value own = to_value(value);
            return to_python(without_gil([&] { return self.gather(activity, std::move(own)); }));
          },
          nb::arg("activity"), nb::arg("value").none())
      .def("notify",
           [](TrialClient& self, nb::handle message) {
             const Value sent = to_value(message);
             without_gil([&] { self.notify(sent); });
           })
      .def(
          "save",
          [](TrialClient& self, const Source& checkpoint, nb::handle cursor) {
            const Value position = to_value(cursor);
            return stop_and_save([&] { return self.save(checkpoint.source, position); });
          },
          nb::arg("checkpoint"), nb::arg("cursor").none())
      .def(
          "finish",
          [](TrialClient& self, nb::handle error, bool returned, bool stay) {
            self.finish({.error = to_value(error), .returned = returned, .stay = stay});
          },
          nb::arg("error").none(), nb::kw_only(), nb::arg("returned"), nb::arg("stay"));
}

}  // namespace waypost::python
