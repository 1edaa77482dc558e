#include <nanobind/stl/optional.h>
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

// `fields` has the label's keys from docs/formats.md, other than the metrics.
CheckpointLabel make_label(nb::handle metrics, nb::handle simplify, nb::handle fields) {
  CheckpointLabel label = CheckpointLabel::from(to_value(fields));
  label.metrics = encode_metrics(metrics, simplify);
  return label;
}

nb::object save(const OwnedManager& self, const Source& source, const CheckpointLabel& label,
                bool in_memory, bool persist_memory) {
  Manager::Storage storage = Manager::Storage::kPersistent;
  if (in_memory) {
    storage = persist_memory ? Manager::Storage::kPersistentIfAmongBest : Manager::Storage::kMemory;
  }
  const auto saved = self.run(
      [&](Manager& manager) { return manager.save(source.source, label, storage, on_wait); });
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

CommitHandle save_together(const OwnedManager& self, const Source& source,
                           const CheckpointLabel& label, nb::handle name, std::size_t rank,
                           std::size_t ranks) {
  const std::string area = join_path(self.store().root(), kStagingName);
  const RankRendezvous rendezvous(local_filesystem(), system_clock(),
                                  join_path(area, from_str(name)), rank, ranks);
  return {self.run([&](Manager& manager) {
    return manager.save_together(source.source, label, rendezvous, on_wait);
  })};
}

nb::object newest_in_memory(const OwnedManager& self) {
  Manager::MemoryCheckpointPtr newest =
      self.run([](Manager& manager) { return manager.newest_in_memory(on_wait); });
  return newest ? nb::cast(MemoryCheckpointHandle{std::move(newest)}) : nb::none();
}

// Returns the path and the label's fields.
nb::tuple describe(const OwnedManager& self, const CatalogEntry& entry) {
  Value fields = Value::Map{{"checkpoint", entry.id}};
  entry.label.add_to(fields);
  return nb::make_tuple(to_str(join_path(self.store().root(), entry.name)), to_python(fields));
}

// Returns the same with a lease, or None. `choose` takes the store and a number of threads.
template <class Choose>
nb::object describe_chosen(const OwnedManager& self, const Choose& choose) {
  std::optional<ManagedStore::Chosen> chosen = self.run([&](Manager& manager) {
    manager.wait(on_wait);
    return choose(manager.store(), allowed_cpus());
  });
  if (!chosen) return nb::none();
  const nb::tuple described = describe(self, chosen->entry);
  return nb::make_tuple(described[0], described[1], HeldLease{std::move(chosen->lease)});
}

nb::object choose(const OwnedManager& self, ManagedStore::Order order) {
  return describe_chosen(self, [order](ManagedStore& store, std::size_t threads) {
    return store.choose(order, threads);
  });
}

nb::list list_entries(const OwnedManager& self, bool only_best) {
  nb::list described;
  for (const CatalogEntry& entry : self.run([only_best](Manager& manager) {
         manager.wait(on_wait);
         const std::vector<CatalogEntry> present = manager.store().present_entries();
         return only_best ? manager.store().policy().best_and_pinned(present) : present;
       })) {
    described.append(describe(self, entry));
  }
  return described;
}

// A HistoryReader, with the manager whose filesystem it reads.
struct HistoryHandle {
  nb::object manager;
  std::unique_ptr<HistoryReader> reader;

  const History& refresh() const {
    const History* history = without_gil([this] { return &reader->refresh(); });
    nb::cast<const OwnedManager&>(manager).store().notify(reader->damage());
    return *history;
  }
};

HistoryHandle read_history(nb::handle self, bool with_reports) {
  const auto& owned = nb::cast<const OwnedManager&>(self);
  owned.run([](Manager& manager) { manager.sync_history(); });
  ManagedStore& store = owned.store();
  using enum HistoryReader::Reports;
  return {nb::borrow(self), std::make_unique<HistoryReader>(store.records(), store.root(),
                                                            with_reports ? kKeep : kSkip)};
}

void bind_history(nb::module_& module, nb::class_<OwnedManager>& managers) {
  nb::enum_<RunEnd>(module, "RunEnd")
      .value("FINISHED", RunEnd::kFinished)
      .value("SIGNALLED", RunEnd::kSignalled)
      .value("FAILED", RunEnd::kFailed);

  nb::class_<HistoryHandle>(module, "HistoryReader")
      .def("reports",
           [](const HistoryHandle& self) {
             nb::list rows;
             for (const History::Report& report : self.refresh().reports) {
               rows.append(nb::make_tuple(report.step, to_python(report.metrics)));
             }
             return rows;
           })
      .def("is_finished", [](const HistoryHandle& self) {
        const std::vector<History::Attempt>& attempts = self.refresh().attempts;
        return !attempts.empty() && attempts.back().end == RunEnd::kFinished;
      });

  managers.def("read_history", read_history, nb::kw_only(), nb::arg("with_reports"))
      .def(
          "begin_history",
          [](const OwnedManager& self, std::size_t step, std::optional<std::size_t> next_number,
             std::size_t ranks) {
            self.run(
                [&](Manager& each) { each.begin_history({step, next_number, ranks}, on_wait); });
          },
          nb::arg("step"), nb::arg("next_number").none(), nb::arg("ranks"))
      .def("next_report_number",
           [](const OwnedManager& self) {
             return self.run([](Manager& each) { return each.history()->next_number(); });
           })
      .def(
          "begin_loop",
          [](const OwnedManager& self, std::optional<std::size_t> steps, bool is_new) {
            self.run([&](Manager& each) { each.history()->begin_loop(steps, is_new); });
          },
          nb::arg("steps").none(), nb::kw_only(), nb::arg("is_new"))
      .def(
          "report",
          [](const OwnedManager& self, std::size_t step, const CheckpointLabel& label,
             bool is_after_loop) {
            self.run([&](Manager& each) {
              each.check_metrics(label.metrics);
              each.history()->report(step, label.metrics, is_after_loop);
            });
          },
          nb::arg("step"), nb::arg("label"), nb::kw_only(), nb::arg("is_after_loop"))
      .def("end_history",
           [](const OwnedManager& self, std::size_t step, RunEnd end, nb::handle detail) {
             const std::string words = from_str(detail);
             self.run([&](Manager& each) { each.history()->end(step, end, words); });
           });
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

  nb::class_<CheckpointLabel>(module, "Label")
      .def_static("of", make_label)
      .def("metrics", [](const CheckpointLabel& self) { return to_python(self.metrics); });

  nb::class_<OwnedManager> managers(module, "Manager");
  bind_history(module, managers);
  managers
      .def(nb::init<nb::handle, nb::handle, std::uint64_t>(), nb::arg("root"),
           nb::arg("settings").none(), nb::arg("cache_bytes"))
      .def("score_attribute",
           [](const OwnedManager& self) {
             const ManagerPolicy policy = self.store().policy();
             const bool ranks = policy.objective() && policy.persists();
             return ranks ? nb::object(to_str(policy.objective()->metric)) : nb::none();
           })
      .def("take_notices",
           [](const OwnedManager& self) {
             return to_python(Value::list_of(self.store().take_notices()));
           })
      .def("save", save, nb::arg("source"), nb::arg("label"), nb::kw_only(), nb::arg("in_memory"),
           nb::arg("persist_memory"))
      .def("open_rendezvous", open_rendezvous)
      .def("save_together", save_together)
      .def("newest_in_memory", newest_in_memory)
      .def("choose_best",
           [](const OwnedManager& self) { return choose(self, ManagedStore::Order::kBest); })
      .def("choose_newest",
           [](const OwnedManager& self) { return choose(self, ManagedStore::Order::kNewest); })
      .def("choose_step",
           [](const OwnedManager& self, std::size_t step) {
             return describe_chosen(self, [step](ManagedStore& store, std::size_t threads) {
               return store.choose_step(step, threads);
             });
           })
      .def("choose_from",
           [](const OwnedManager& self, std::size_t first_id) {
             return describe_chosen(self, [first_id](ManagedStore& store, std::size_t threads) {
               return store.choose_from(first_id, threads);
             });
           })
      .def("entries", list_entries, nb::kw_only(), nb::arg("only_best"))
      .def("persists", [](const OwnedManager& self) { return self.store().policy().persists(); })
      .def("claim",
           [](const OwnedManager& self) { self.run([](Manager& each) { each.claim(on_wait); }); })
      .def(
          "prepare_buffer",
          [](const OwnedManager& self, std::uint64_t bytes, bool for_device) {
            using enum SharedBuffer::Access;
            self.run([&](Manager& each) {
              each.prepare_buffer(bytes, for_device ? kShared : kThisProcess);
            });
          },
          nb::arg("bytes"), nb::kw_only(), nb::arg("for_device"))
      .def("is_save_due",
           [](const OwnedManager& self, const CheckpointLabel& label) {
             return self.run([&](Manager& each) { return each.is_save_due(label); });
           })
      .def("note_blocked",
           [](const OwnedManager& self, double seconds) {
             self.run([&](Manager& each) { each.note_blocked(seconds); });
           })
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
