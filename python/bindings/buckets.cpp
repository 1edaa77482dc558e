#include "buckets.h"

#include "base/fail.h"
#include "fs/files.h"
#include "sources.h"
#include "store/mirror.h"
#include "values.h"

namespace waypost::python {
namespace {

// An ObjectStore that calls a waypost._buckets.backend.Backend, of which it holds a reference. A
// Bucket owns it. It takes the GIL, so any thread may use it.
class PythonObjectStore final : public ObjectStore {
 public:
  explicit PythonObjectStore(nb::object backend) : backend_(std::move(backend)) {}
  ~PythonObjectStore() override {
    const nb::gil_scoped_acquire acquired;
    backend_.reset();
  }
  PythonObjectStore(const PythonObjectStore&) = delete;
  PythonObjectStore& operator=(const PythonObjectStore&) = delete;

  std::optional<std::string> get(const std::string& key) override {
    return call([&]() -> std::optional<std::string> {
      const nb::object bytes = backend_.attr("get")(to_str(key));
      return bytes.is_none() ? std::nullopt : std::optional(std::string(view_of(bytes)));
    });
  }
  bool download(const std::string& key, const std::string& path) override {
    return call_with_strings("download", key, path);
  }
  bool copy(const std::string& from, const std::string& to) override {
    return call_with_strings("copy", from, to);
  }
  void upload(const std::string& key, const std::string& path) override {
    call_with_strings("upload", key, path);
  }
  void put(const std::string& key, std::string_view bytes) override {
    call_with_bytes("put", key, bytes);
  }
  bool put_if_absent(const std::string& key, std::string_view bytes) override {
    return call_with_bytes("put_if_absent", key, bytes);
  }
  std::vector<Entry> list(const std::string& directory) override {
    return call([&] {
      std::vector<Entry> entries;
      for (const nb::handle each : backend_.attr("list")(to_str(directory))) {
        entries.push_back({from_str(each[0]), nb::cast<std::uint64_t>(each[1]), from_str(each[2])});
      }
      return entries;
    });
  }
  void remove(const std::vector<std::string>& keys) override {
    call([&] { backend_.attr("remove")(to_python(Value::list_of(keys))); });
  }

 private:
  template <class Call>
  std::invoke_result_t<Call> call(const Call& act) {
    const nb::gil_scoped_acquire acquired;
    try {
      return act();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;  // Ctrl-C reaches only the caller's own thread.
      const nb::object explanation = backend_.attr("explain")(error.value());
      throw Error(ErrorKind::kStorage, from_str(explanation[0]),
                  nb::cast<bool>(explanation[1]) ? EAGAIN : 0);
    }
  }

  bool call_with_strings(const char* method, const std::string& first, const std::string& second) {
    return call(
        [&] { return backend_.attr(method)(to_str(first), to_str(second)).ptr() == Py_True; });
  }

  bool call_with_bytes(const char* method, const std::string& key, std::string_view bytes) {
    return call([&] {
      return backend_.attr(method)(to_str(key), nb::bytes(bytes.data(), bytes.size())).ptr() ==
             Py_True;
    });
  }

  nb::object backend_;
};

// Runs `act` on the bucket behind the path. Returns false if there is no bucket.
template <class Act>
bool with_bucket(nb::handle path, const Act& act) {
  const std::shared_ptr<Bucket> bucket = bucket_behind(path);
  const std::string local = from_str(path);
  return bucket && without_gil([&] { return act(*bucket, local); });
}

}  // namespace

std::shared_ptr<Bucket> bucket_behind(nb::handle path) {
  const nb::object found = nb::module_::import_("waypost._buckets").attr("backend_behind")(path);
  if (found.is_none()) return nullptr;
  return std::make_shared<Bucket>(std::make_unique<PythonObjectStore>(found[0]), system_clock(),
                                  from_str(found[1]), from_str(found[2]));
}

ExperimentDirectory experiment_at(nb::handle path) {
  ExperimentDirectory directory(local_filesystem(), from_str(path), bucket_behind(path));
  const auto listener = [] {
    return nb::object(nb::module_::import_("waypost._util.journal_damage").attr("listener"));
  };
  if (listener().is_none()) return directory;
  directory.on_damage = [listener](const Error& damage) {
    const nb::gil_scoped_acquire acquired;
    listener()(to_str(damage.what()));
  };
  return directory;
}

void bind_buckets(nb::module_& module) {
  module.def(
      "fetch_checkpoint",
      [](nb::handle path, bool allow_plain) {
        return with_bucket(path, [&](Bucket& bucket, const std::string& directory) {
          return Mirror(local_filesystem(), bucket)
              .fetch(directory,
                     allow_plain ? Mirror::Accept::kAlsoPlain : Mirror::Accept::kOnlyCommitted);
        });
      },
      nb::arg("path"), nb::kw_only(), nb::arg("allow_plain"));
  module.def("send_checkpoint", [](nb::handle path) {
    with_bucket(path, [](Bucket& bucket, const std::string& directory) {
      Mirror(local_filesystem(), bucket).upload(directory, [] {});
      return true;
    });
  });
  module.def("require_no_checkpoint", [](nb::handle path) {
    with_bucket(path, [](Bucket& bucket, const std::string& directory) {
      if (!bucket.get(join_path(directory, kManifestName))) return true;
      refuse("{} holds a checkpoint already. Give another URI, or delete that one.",
             bucket.url_of(directory));
    });
  });
  module.def("fetch_file", [](nb::handle path) {
    with_bucket(
        path, [](Bucket& bucket, const std::string& file) { return bucket.download(file, file); });
  });
  module.def("send_file", [](nb::handle path) {
    with_bucket(path, [](Bucket& bucket, const std::string& file) {
      bucket.upload(file);
      return true;
    });
  });
}

}  // namespace waypost::python
