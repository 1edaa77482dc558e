#include "buckets.h"

#include <nanobind/ndarray.h>

#include "base/fail.h"
#include "base/threads.h"
#include "fs/files.h"
#include "sources.h"
#include "store/mirror.h"
#include "store/read_cache.h"
#include "values.h"

namespace waypost::python {
namespace {

// An ObjectStore that calls a waypost._buckets.backend.Backend, of which it holds a reference. A
// Bucket owns it. It takes the GIL, so any thread may use it.
class PythonObjectStore final : public ObjectStore {
 public:
  explicit PythonObjectStore(nb::object backend)
      : backend_(std::move(backend)), can_put_parts_(nb::hasattr(backend_, "put_parts")) {}
  ~PythonObjectStore() override {
    const nb::gil_scoped_acquire acquired;
    backend_.reset();
  }
  PythonObjectStore(const PythonObjectStore&) = delete;
  PythonObjectStore& operator=(const PythonObjectStore&) = delete;

  void while_waiting(const Check& check) override { check_ = check; }
  // This is Google Cloud Storage's limit. An endpoint of any kind may lead there.
  double seconds_between_writes() const override { return 1; }

  std::optional<std::string> get(const std::string& key) override {
    const nb::gil_scoped_acquire acquired;
    const nb::object bytes = call("get", to_str(key));
    return bytes.is_none() ? std::nullopt : std::optional(std::string(view_of(bytes)));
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
  bool can_put_parts() const override { return can_put_parts_; }
  void put_parts(const std::string& key, const Parts& bytes) override {
    using Owner = std::shared_ptr<const void>;
    using View = nb::ndarray<nb::memview, const std::uint8_t, nb::ndim<1>>;
    const nb::gil_scoped_acquire acquired;
    // The views hold the owner, since a call that is abandoned goes on using them.
    const nb::capsule owner(new Owner(bytes.owner),
                            [](void* held) noexcept { delete static_cast<Owner*>(held); });
    nb::list views;
    for (const std::string_view part : bytes.parts) {
      if (!part.empty()) views.append(View(part.data(), {part.size()}, owner));
    }
    call("put_parts", to_str(key), views);
  }
  void put(const std::string& key, std::string_view bytes) override {
    call_with_bytes("put", key, bytes);
  }
  bool put_if_absent(const std::string& key, std::string_view bytes) override {
    return call_with_bytes("put_if_absent", key, bytes);
  }
  std::vector<Entry> list(const std::string& directory) override {
    const nb::gil_scoped_acquire acquired;
    std::vector<Entry> entries;
    for (const nb::handle each : call("list", to_str(directory))) {
      entries.push_back({from_str(each[0]), nb::cast<std::uint64_t>(each[1]), from_str(each[2])});
    }
    return entries;
  }
  void remove(const std::vector<std::string>& keys) override {
    const nb::gil_scoped_acquire acquired;
    call("remove", to_python(Value::list_of(keys)));
  }

 private:
  static constexpr double kCheckSeconds = 0.2;

  // The caller holds the GIL. The method runs on a thread of its own, since no client library can
  // be interrupted.
  template <class... Arguments>
  nb::object call(const char* method, const Arguments&... arguments) {
    const nb::object running = backend_.attr("start")(method, arguments...);
    // What a signal's handler raises here reaches only the caller's own thread.
    while (!nb::cast<bool>(running.attr("wait")(kCheckSeconds))) {
      const ObjectStore::Progress progress{
          nb::cast<std::uint64_t>(backend_.attr("bytes_sent")(arguments...)),
          nb::cast<bool>(backend_.attr("is_link_moving")())};
      without_gil([&] { check_(progress); });
    }
    const nb::object error = running.attr("error");
    if (error.is_none()) return running.attr("result")();
    // Its traceback refers to the call, and the cycle would keep the arguments' memory in use.
    running.attr("error") = nb::none();
    const nb::object explanation = backend_.attr("explain")(error);
    throw Error(ErrorKind::kStorage, from_str(explanation[0]),
                nb::cast<bool>(explanation[1]) ? EAGAIN : 0);
  }

  bool call_with_strings(const char* method, const std::string& first, const std::string& second) {
    const nb::gil_scoped_acquire acquired;
    return call(method, to_str(first), to_str(second)).ptr() == Py_True;
  }

  bool call_with_bytes(const char* method, const std::string& key, std::string_view bytes) {
    const nb::gil_scoped_acquire acquired;
    return call(method, to_str(key), nb::bytes(bytes.data(), bytes.size())).ptr() == Py_True;
  }

  nb::object backend_;
  bool can_put_parts_;
  Check check_;
};

// The buckets that this process has opened. The GIL guards the list.
std::vector<std::weak_ptr<Bucket>>& opened_buckets() {
  static std::vector<std::weak_ptr<Bucket>> buckets;
  static int pid = ::getpid();
  // A forked child has none of its parent's uploads.
  if (std::exchange(pid, ::getpid()) != ::getpid()) buckets.clear();
  std::erase_if(buckets, [](const std::weak_ptr<Bucket>& bucket) { return bucket.expired(); });
  return buckets;
}

void log_notice(const std::string& message) {
  const nb::gil_scoped_acquire acquired;
  nb::module_::import_("waypost._util.log").attr("logger").attr("warning")("%s", to_str(message));
}

std::uint64_t cache_bytes() {
  const nb::gil_scoped_acquire acquired;
  return nb::cast<std::uint64_t>(nb::module_::import_("waypost._buckets").attr("cache_bytes")());
}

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
  auto bucket = std::make_shared<Bucket>(std::make_unique<PythonObjectStore>(found[0]),
                                         system_clock(), from_str(found[1]), from_str(found[2]));
  bucket->on_outage(log_notice);
  opened_buckets().push_back(bucket);
  return bucket;
}

void log_awaited_uploads() {
  std::vector<std::string> notices;
  for (const std::weak_ptr<Bucket>& opened : std::vector(opened_buckets())) {
    if (const auto bucket = opened.lock()) notices.push_back(bucket->uploads().notice_of_wait());
  }
  for (const std::string& notice : notices) {
    if (!notice.empty()) log_notice(notice);
  }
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
          FileSystem& fs = local_filesystem();
          const bool was_cached = exists(fs, directory);
          const bool found = Mirror(fs, bucket)
                                 .fetch(directory, allow_plain ? Mirror::Accept::kAlsoPlain
                                                               : Mirror::Accept::kOnlyCommitted);
          if (found && !was_cached) trim_cache_after_download(fs, bucket, directory, cache_bytes());
          return found;
        });
      },
      nb::arg("path"), nb::kw_only(), nb::arg("allow_plain"));
  module.def("send_checkpoint", [](nb::handle path) {
    with_bucket(path, [](Bucket& bucket, const std::string& directory) {
      const PeriodicThread progress(std::chrono::milliseconds(250), [&bucket] {
        const std::string notice = bucket.uploads().notice_of_wait();
        if (!notice.empty()) error_of([&] { log_notice(notice); });
      });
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
  module.def("list_in_bucket", [](nb::handle path) {
    Value::List keys;
    with_bucket(path, [&](Bucket& bucket, const std::string& directory) {
      for (const Bucket::Entry& object : bucket.list(directory)) keys.emplace_back(object.key);
      return true;
    });
    return to_python(std::move(keys));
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
