#include "buckets.h"
#include "fs/files.h"
#include "manager/commands.h"
#include "manager/store_repair.h"
#include "os/machine.h"
#include "values.h"
#include "views/run_reader.h"

namespace waypost::python {
namespace {

// A manager's directory, as the command and the page reach it from another process. Python must let
// only one thread at a time use it, since its methods release the GIL.
class RunDirectory {
 public:
  RunDirectory(nb::handle path, std::uint64_t cache_bytes)
      : root_(from_str(path)),
        options_{.bucket = bucket_behind(path), .cache_bytes = cache_bytes, .is_brief = true},
        bucket_files_(options_.bucket ? std::make_unique<BucketFiles>(*options_.bucket) : nullptr),
        reader_(records(), system_clock(), root_) {}

  bool exists() {
    return without_gil([this] {
      return (options_.bucket || is_directory(records(), root_)) &&
             holds_managed_store(records(), root_);
    });
  }
  void refresh(RunReader::Depth depth) {
    // Someone is watching, so an outage of the bucket is reported within seconds.
    if (std::exchange(last_depth_, depth) == depth && options_.bucket)
      options_.bucket->cancel_retries();
    without_gil([&] { reader_.refresh(depth); });
  }
  RunReader& reader() { return reader_; }

  nb::object send(nb::handle command) {
    const Value sent = to_value(command);
    return to_python(without_gil(
        [&] { return send_store_command(local_filesystem(), root_, options_, sent, on_wait); }));
  }
  // `check` takes a store that lasts only for the call, and returns messages.
  template <class Check>
  nb::object messages_of(const Check& check) {
    return to_python(without_gil([&] {
      ManagedStore store(local_filesystem(), system_clock(), root_, options_);
      return Value::list_of(check(store));
    }));
  }

 private:
  FileSystem& records() { return bucket_files_ ? *bucket_files_ : local_filesystem(); }

  std::string root_;
  ManagedStore::Options options_;
  std::unique_ptr<BucketFiles> bucket_files_;
  RunReader reader_;
  std::optional<RunReader::Depth> last_depth_;
};

}  // namespace

void bind_runs(nb::module_& module) {
  nb::enum_<RunReader::Depth>(module, "RunDepth")
      .value("CHECKPOINTS", RunReader::Depth::kCheckpoints)
      .value("ATTEMPTS", RunReader::Depth::kAttempts)
      .value("REPORTS", RunReader::Depth::kReports);

  nb::class_<RunDirectory>(module, "RunDirectory")
      .def(nb::init<nb::handle, std::uint64_t>())
      .def("exists", &RunDirectory::exists)
      .def("refresh", &RunDirectory::refresh)
      .def("summary", [](RunDirectory& self) { return to_python(self.reader().summary()); })
      .def(
          "storage",
          [](RunDirectory& self, nb::handle settings) {
            return to_python(self.reader().storage(to_value(settings)));
          },
          nb::arg("settings").none())
      .def("rows", [](RunDirectory& self, std::size_t first,
                      std::size_t count) { return to_python(self.reader().rows(first, count)); })
      .def("page_json",
           [](RunDirectory& self) {
             const std::string json = without_gil([&] { return self.reader().page_json(); });
             return nb::bytes(json.data(), json.size());
           })
      .def("send", &RunDirectory::send)
      .def("verify",
           [](RunDirectory& self) {
             return self.messages_of(
                 [](ManagedStore& store) { return verify_store(store, allowed_cpus()); });
           })
      .def("repair", [](RunDirectory& self) {
        return self.messages_of(
            [](ManagedStore& store) { return repair_store(store, allowed_cpus(), on_wait); });
      });
}

}  // namespace waypost::python
