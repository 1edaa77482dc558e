#include <nanobind/stl/string.h>

#include "buckets.h"
#include "fs/files.h"
#include "manager/manager.h"
#include "os/machine.h"
#include "sources.h"
#include "store/snapshot.h"
#include "values.h"

namespace waypost::python {
namespace {

struct HeldLease {
  std::unique_ptr<Lease> lease;
};

struct MemoryCheckpointHandle {
  Manager::MemoryCheckpointPtr checkpoint;
};

struct CommitHandle {
  Manager::CommitFuture path;
};

// Owns a Manager, and releases the GIL around each call to it. A Python object owns it in turn.
// Several Python threads may call it at once.
class OwnedManager {
 public:
  OwnedManager(nb::handle root, nb::handle settings, std::uint64_t cache_bytes)
      : manager_(open(from_str(root), {.settings = to_value(settings),
                                       .bucket = bucket_behind(root),
                                       .cache_bytes = cache_bytes})) {}

  ~OwnedManager() {
    if (::getpid() != pid_) {
      // A forked child has none of the manager's threads, and the ownership is its parent's.
      [[maybe_unused]] const Manager* abandoned = manager_.release();
      return;
    }
    // A write may be waiting for a copy from the GPU, which Python drives.
    without_gil([this] { manager_.reset(); });
  }
  OwnedManager(const OwnedManager&) = delete;
  OwnedManager& operator=(const OwnedManager&) = delete;

  template <class Operation>
  auto run(const Operation& operation) const {
    return without_gil([&] { return operation(*manager_); });
  }
  ManagedStore& store() const { return manager_->store(); }

 private:
  static std::unique_ptr<Manager> open(std::string root, ManagedStore::Options options) {
    return without_gil([&] {
      return std::make_unique<Manager>(local_filesystem(), system_clock(), std::move(root),
                                       std::move(options));
    });
  }

  std::unique_ptr<Manager> manager_;
  int pid_ = ::getpid();
};

nb::object save(const OwnedManager& self, const Source& source, nb::handle metrics,
                nb::handle simplify, bool in_memory, bool persist_memory) {
  Value encoded = encode_metrics(metrics, simplify);
  Manager::Storage storage = Manager::Storage::kPersistent;
  if (in_memory) {
    storage = persist_memory ? Manager::Storage::kPersistentIfAmongBest : Manager::Storage::kMemory;
  }
  const auto saved = self.run([&](Manager& manager) {
    return manager.save(source.source, std::move(encoded), storage, on_wait);
  });
  if (const auto* pending = std::get_if<Manager::CommitFuture>(&saved)) {
    return nb::cast(CommitHandle{*pending});
  }
  return nb::cast(MemoryCheckpointHandle{std::get<Manager::MemoryCheckpointPtr>(saved)});
}

// Creates a rendezvous directory, and returns the name by which the other ranks find it.
nb::str open_rendezvous(const OwnedManager& self) {
  return to_str(self.run([](Manager& manager) {
    manager.claim(on_wait);
    return base_name(make_staging_directory(local_filesystem(), manager.store().root()));
  }));
}

CommitHandle save_together(const OwnedManager& self, const Source& source, nb::handle metrics,
                           nb::handle simplify, nb::handle name, std::size_t rank,
                           std::size_t ranks) {
  Value encoded = encode_metrics(metrics, simplify);
  const std::string area = join_path(self.store().root(), kStagingName);
  const RankRendezvous rendezvous(local_filesystem(), system_clock(),
                                  join_path(area, from_str(name)), rank, ranks);
  return {self.run([&](Manager& manager) {
    return manager.save_together(source.source, std::move(encoded), rendezvous, on_wait);
  })};
}

nb::object newest_in_memory(const OwnedManager& self) {
  Manager::MemoryCheckpointPtr newest =
      self.run([](Manager& manager) { return manager.newest_in_memory(on_wait); });
  return newest ? nb::cast(MemoryCheckpointHandle{std::move(newest)}) : nb::none();
}

nb::object choose(const OwnedManager& self, ManagedStore::Order order) {
  std::optional<ManagedStore::Chosen> chosen = self.run([order](Manager& manager) {
    manager.wait(on_wait);
    return manager.store().choose(order, allowed_cpus());
  });
  if (!chosen) return nb::none();
  return nb::make_tuple(to_str(chosen->path), HeldLease{std::move(chosen->lease)});
}

nb::list best_entries(const OwnedManager& self) {
  nb::list pairs;
  for (const CatalogEntry& entry : self.run([](Manager& manager) {
         manager.wait(on_wait);
         return manager.store().best_entries();
       })) {
    pairs.append(nb::make_tuple(to_str(entry.name), to_python(entry.metrics)));
  }
  return pairs;
}

void set_pinned(const OwnedManager& self, nb::handle directory_name, bool pinned) {
  const std::string name = from_str(directory_name);
  self.run([&](Manager& manager) {
    manager.throw_failure();
    manager.claim(on_wait);
    manager.store().set_pinned(name, pinned);
    if (!pinned) manager.store().tidy();
  });
}

nb::str new_staging_directory(const OwnedManager& self) {
  return to_str(self.run([](Manager& manager) {
    manager.throw_failure();
    manager.claim(on_wait);
    return make_user_staging_directory(local_filesystem(), manager.store().root());
  }));
}

// Returns a source of the snapshot's dict, together with the files of `extras`.
Source source_of(nb::handle self, const Source& extras) {
  const PendingCheckpoint& pending =
      nb::cast<const MemoryCheckpointHandle&>(self).checkpoint->pending();
  Source made = extras;
  made.source.state = without_gil([&] { return read_snapshot(pending.snapshot->contents()); });
  made.owners.push_back(nb::borrow(self));
  return made;
}

}  // namespace

void bind_managers(nb::module_& module) {
  nb::class_<HeldLease>(module, "Lease")
      .def_static("take",
                  [](nb::handle directory) {
                    const std::string path = from_str(directory);
                    return without_gil([&] {
                      return HeldLease{std::make_unique<Lease>(local_filesystem(), path)};
                    });
                  })
      .def("end", [](HeldLease& self) { self.lease.reset(); });

  nb::class_<MemoryCheckpointHandle>(module, "MemoryCheckpointHandle")
      .def("directory",
           [](const MemoryCheckpointHandle& self) {
             return to_str(self.checkpoint->pending().staged_directory);
           })
      .def("source", source_of);

  nb::class_<CommitHandle>(module, "CommitHandle")
      .def("path", [](const CommitHandle& self, double seconds) {
        const Manager::CommitFuture path = self.path;
        const std::future_status status =
            without_gil([&] { return path.wait_for(std::chrono::duration<double>(seconds)); });
        return status == std::future_status::ready ? nb::object(to_str(path.get())) : nb::none();
      });

  nb::class_<OwnedManager>(module, "Manager")
      .def(nb::init<nb::handle, nb::handle, std::uint64_t>(), nb::arg("root"),
           nb::arg("settings").none(), nb::arg("cache_bytes"))
      .def("score_attribute",
           [](const OwnedManager& self) {
             const ManagerPolicy policy = self.store().policy();
             const bool ranks = policy.objective() && policy.count() != 0U;
             return ranks ? nb::object(to_str(policy.objective()->metric)) : nb::none();
           })
      .def("take_notices",
           [](const OwnedManager& self) {
             return to_python(Value::list_of(self.store().take_notices()));
           })
      .def("save", save, nb::arg("source"), nb::arg("metrics"), nb::arg("simplify"), nb::kw_only(),
           nb::arg("in_memory"), nb::arg("persist_memory"))
      .def("open_rendezvous", open_rendezvous)
      .def("save_together", save_together)
      .def("newest_in_memory", newest_in_memory)
      .def("choose_best",
           [](const OwnedManager& self) { return choose(self, ManagedStore::Order::kBest); })
      .def("choose_newest",
           [](const OwnedManager& self) { return choose(self, ManagedStore::Order::kNewest); })
      .def("best_entries", best_entries)
      .def("set_pinned", set_pinned, nb::arg("name"), nb::kw_only(), nb::arg("pinned"))
      .def("new_staging_directory", new_staging_directory)
      .def("wait",
           [](const OwnedManager& self) { self.run([](Manager& each) { each.wait(on_wait); }); })
      .def("drain",
           [](const OwnedManager& self) { self.run([](Manager& each) { each.drain(on_wait); }); })
      .def("release", [](const OwnedManager& self) {
        self.run([](Manager& each) { each.release(on_wait); });
      });
}

}  // namespace waypost::python
