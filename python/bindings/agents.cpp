#include "agents.h"

#include "buckets.h"
#include "cluster/agent_server.h"
#include "driver/local_executor.h"
#include "os/gpus.h"
#include "os/process_identity.h"
#include "values.h"

namespace waypost::python {

Descriptor duplicate(const Value& number) {
  return Descriptor::duplicate(static_cast<int>(number.integer()));
}

TemplateProgram template_program(const Value& options) {
  return {options.at("command").strings(), options.at("environment").strings(),
          duplicate(options.at("payload"))};
}

void bind_agents(nb::module_& module) {
  module.attr("STAGING_NAME") = to_str(kStagingName);
  module.def("describe_machine", [](nb::handle declared) {
    const Machine machine(to_value(declared));
    return to_python(Value::Map{{"host", host_name()},
                                {"address", host_address()},
                                {"resources", machine.capacity.to_value()},
                                {"gpus", Value::list_of(machine.gpus)}});
  });

  module.def("interface_with",
             [](nb::handle address) { return to_str(interface_with(from_str(address))); });

  module.def("process_identity", [] { return to_python(ProcessIdentity::current().to_value()); });
  module.def("kill_if_alive", [](nb::handle identity) {
    const ProcessIdentity process = ProcessIdentity::from_value(to_value(identity));
    without_gil([&] { process.kill_if_alive(); });
  });

  nb::class_<AgentServer>(module, "AgentServer")
      .def("__init__",
           [](AgentServer* self, nb::handle given) {
             const Value options = to_value(given);
             new (self) AgentServer({.input = duplicate(options.at("input")),
                                     .output = duplicate(options.at("output")),
                                     .settings = AgentSettings::parse(options.at("settings")),
                                     .path = options.at("path").string(),
                                     .is_shared = options.at("is_shared").boolean(),
                                     .bucket = bucket_behind(given["path"]),
                                     .outage = options.at("outage").string(),
                                     .cache_bytes = options.at("cache_bytes").count(),
                                     .agent = {template_program(options), allowed_gpus()}});
           })
      .def("run", [](AgentServer& self) { without_gil([&] { self.run(); }); })
      .def("leave", &AgentServer::leave);
}

}  // namespace waypost::python
