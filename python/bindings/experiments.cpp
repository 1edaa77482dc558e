#include "agents.h"
#include "buckets.h"
#include "cluster/cluster_executor.h"
#include "control/collection.h"
#include "driver/driver.h"
#include "driver/local_executor.h"
#include "experiment/inbox.h"
#include "results.h"
#include "search/domain.h"
#include "values.h"

namespace waypost::python {
namespace {

ResumeChoices parse_resume_choices(const Value& options) {
  ResumeChoices choices;
  if (!options.at("resume_unfinished").boolean())
    choices.unfinished = ResumeChoices::Unfinished::kEnd;
  if (options.at("restart_errored").boolean()) choices.errored = ResumeChoices::Errored::kRestart;
  if (options.at("resume_errored").boolean()) choices.errored = ResumeChoices::Errored::kResume;
  choices.location = options.at("location").string();
  return choices;
}

// Holds the Python hooks for as long as the engine may call them.
class Running {
 public:
  Running(nb::handle options, nb::dict hooks, nb::handle show_wait) : hooks_(std::move(hooks)) {
    ExperimentOptions parsed = parse_options(to_value(options));
    parsed.hooks = {.compute_config = hook("compute_config"),
                    .resources_for = hook("resources_for"),
                    .explore = hook("explore"),
                    .suggest = hook("suggest"),
                    .name_trial = hook("name_trial"),
                    .decide = hook("decide"),
                    .choose = hook("choose"),
                    .resize = hook("resize")};
    parsed.bucket = bucket_behind(options["path"]);
    parsed.prepare = hook("prepare");
    parsed.listen = hook("listen");
    parsed.claim.on_wait = [show_wait](const std::string& reason) {
      const nb::gil_scoped_acquire acquired;
      show_wait(to_str(reason));
    };
    experiment_ = without_gil([&] { return std::make_unique<Driver>(std::move(parsed)); });
  }

  ~Running() { close(); }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

  Driver& experiment() const { return *experiment_; }
  // Ends the search and releases the experiment. No other call may follow.
  void close() {
    without_gil([this] { experiment_.reset(); });
  }

 private:
  Hook hook(const char* name) const {
    if (!hooks_.contains(name)) return {};
    return [function = nb::handle(hooks_[name].ptr())](const Value& request) {
      const nb::gil_scoped_acquire acquired;
      return to_value(function(to_python(request)));
    };
  }

  static ExperimentOptions parse_options(Value options) {
    ExperimentOptions parsed{
        .path = options.at("path").string(),
        .cache_bytes = options.at("cache_bytes").count(),
        .settings = options.take("settings"),
        .existing = options.at("resume").boolean() ? IfExists::kResume : IfExists::kMoveAside,
        .choices = parse_resume_choices(options),
        .fresh_seed = options["fresh_seed"].optional_count(),
        .writes_result_files = options.at("result_files").boolean()};
    if (const Value& provider = options["provider"]; provider.is_null()) {
      parsed.executor_spec =
          local_executor_spec(Machine(options.at("capacity")), template_program(options));
    } else {
      const bool places = options.at("provider_places").boolean();
      parsed.executor_spec = cluster_executor_spec(
          duplicate(provider), places ? Placing::kByProvider : Placing::kByController);
      if (options.at("provider_grants").boolean()) parsed.executor_spec.pool.mark_granted();
    }
    return parsed;
  }

  nb::dict hooks_;
  std::unique_ptr<Driver> experiment_;
};

}  // namespace

void bind_experiments(nb::module_& module) {
  module.def("draw", [](nb::handle domain, std::uint64_t seed, std::size_t count) {
    const Domain parsed(to_value(domain));
    Random random(seed);
    nb::list draws;
    for (std::size_t i = 0; i < count; ++i) draws.append(to_python(parsed.draw(random)));
    return draws;
  });
  module.def("check_scheduler", [](nb::handle description) {
    const Value given = to_value(description);
    const bool has_several = given["metric"].is_list() && !given["mode"].is_null();
    make_scheduler(
        {given, has_several ? given["metric"] : "metric", has_several ? given["mode"] : "max"},
        Random(0));
  });
  module.def("send_command", [](nb::handle path, nb::handle command) {
    const ExperimentDirectory directory = experiment_at(path);
    const Value sent = to_value(command);
    return to_python(without_gil([&] { return send_command(directory, sent, on_wait); }));
  });
  module.def(
      "plan_collection",
      [](nb::handle path, nb::handle settings) {
        const ExperimentDirectory directory = experiment_at(path);
        const Value instead = to_value(settings);
        return to_python(without_gil(
            [&] { return describe_disposals(plan_collection(directory.read(), instead)); }));
      },
      nb::arg("path"), nb::arg("settings").none());
  module.def("normalize_resources",
             [](nb::handle amounts) { return to_python(Resources(to_value(amounts)).to_value()); });

  nb::class_<Running>(module, "Running")
      .def(nb::init<nb::handle, nb::dict, nb::handle>())
      .def("start", [](const Running& self) { self.experiment().start(); })
      .def("wait",
           [](const Running& self, double seconds) {
             return without_gil([&] { return self.experiment().wait(seconds); });
           })
      .def("drain", [](const Running& self) { self.experiment().drain(); })
      .def("halt", [](const Running& self) { self.experiment().halt(); })
      .def("close", &Running::close)
      .def("progress",
           [](const Running& self) {
             return to_python(without_gil([&] { return self.experiment().progress(); }));
           })
      .def("outcome", [](const Running& self) { return Results(self.experiment().outcome()); });
}

}  // namespace waypost::python
