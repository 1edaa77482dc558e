#include <nanobind/stl/string.h>

#include <thread>

#include "base/clock.h"
#include "base/threads.h"
#include "fs/files.h"
#include "fs/memory_files.h"
#include "os/machine.h"
#include "sources.h"
#include "store/export.h"
#include "store/tensor_scans.h"
#include "values.h"

namespace waypost::python {
namespace {

// A TensorSource, with the objects that keep its input alive. Use it on the thread that made it.
struct Tensors {
  std::shared_ptr<TensorSource> source;
  std::shared_ptr<MemoryFiles> files;
  nb::object owner;
};

// Lets Ctrl-C end a long pass. It seldom takes the GIL, which another thread may be using.
Tensors interruptible(Tensors tensors) {
  constexpr double kSignalCheckSeconds = 0.2;
  tensors.source->before_each_chunk([caller = std::this_thread::get_id(), due = 0.0]() mutable {
    if (std::this_thread::get_id() != caller || system_clock().steady() < due) return;
    due = system_clock().steady() + kSignalCheckSeconds;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  return tensors;
}

std::shared_ptr<TensorSource> tensors_in_files(ReadableFiles& files, const std::string& directory) {
  return without_gil([&] {
    return std::make_shared<TensorSource>(files, directory,
                                          read_manifest(files, directory).value_or(Manifest()));
  });
}

Tensors tensors_of_source(nb::handle owner) {
  const CheckpointSource& source = nb::cast<const Source&>(owner).source;
  Tensors tensors{.owner = nb::borrow(owner)};
  if (source.state) {
    tensors.source = std::make_shared<TensorSource>(*source.state);
  } else {
    const std::string directory = "<bytes>";
    tensors.files = std::make_shared<MemoryFiles>();
    for (const LooseFile& file : source.files) {
      if (file.contents) tensors.files->add(join_path(directory, file.path), *file.contents);
    }
    tensors.source = tensors_in_files(*tensors.files, directory);
  }
  return interruptible(std::move(tensors));
}

std::vector<std::int64_t> extents_from(nb::handle numbers) {
  std::vector<std::int64_t> extents;
  for (const nb::handle number : numbers) extents.push_back(nb::cast<std::int64_t>(number));
  return extents;
}

// `tensor` is a waypost._checkpoint.stored_tree.Tensor.
WholeTensor whole_from(nb::handle tensor) {
  WholeTensor whole{{.kind = from_str(tensor.attr("kind")),
                     .dtype = from_str(tensor.attr("dtype")),
                     .shape = extents_from(tensor.attr("shape"))}};
  const nb::object slices = tensor.attr("slices");
  for (const nb::handle slice : slices) {
    whole.slices.push_back({extents_from(slice[0]), nb::cast<std::size_t>(slice[1])});
  }
  return whole;
}

std::vector<WholeTensor> wholes_from(const nb::list& tensors) {
  std::vector<WholeTensor> wholes;
  for (const nb::handle tensor : tensors) wholes.push_back(whole_from(tensor));
  return wholes;
}

// `means` maps each name to its terms, which are (Tensors, tensor, weight).
std::vector<TensorMean> means_from(const nb::dict& means) {
  std::vector<TensorMean> converted;
  for (const auto& [name, terms] : means) {
    TensorMean& mean = converted.emplace_back(TensorMean{from_str(name)});
    for (const nb::handle term : terms) {
      mean.terms.push_back({nb::cast<const Tensors&>(term[0]).source.get(), whole_from(term[1]),
                            nb::cast<double>(term[2])});
    }
  }
  return converted;
}

nb::list specs_from(const Tensors& self, std::size_t first) {
  nb::list specs;
  for (const TensorSpec& spec : std::span(self.source->tensors()).subspan(first)) {
    specs.append(nb::make_tuple(to_str(spec.name), to_str(spec.kind), spec.dtype,
                                to_python(Value::list_of(spec.shape))));
  }
  return specs;
}

nb::list count_all_non_finite(const Tensors& self, const nb::list& tensors) {
  const std::vector<WholeTensor> wholes = wholes_from(tensors);
  std::vector<NonFiniteCounts> counts(wholes.size());
  without_gil([&] {
    parallel_for(wholes.size(), allowed_cpus(),
                 [&](std::size_t i) { counts[i] = count_non_finite(*self.source, wholes[i]); });
  });
  nb::list pairs;
  for (const NonFiniteCounts& each : counts) pairs.append(nb::make_tuple(each.nan, each.infinite));
  return pairs;
}

nb::object compare_all(const Tensors& self, const nb::list& tensors, const Tensors& other,
                       const nb::list& other_tensors) {
  const std::vector<WholeTensor> firsts = wholes_from(tensors);
  const std::vector<WholeTensor> seconds = wholes_from(other_tensors);
  Value::List differences(firsts.size());
  without_gil([&] {
    parallel_for(firsts.size(), allowed_cpus(), [&](std::size_t i) {
      const auto found = compare_tensors(*self.source, firsts[i], *other.source, seconds.at(i));
      if (!found) return;
      differences[i] = Value::Map{{"differing", found->differing},
                                  {"elements", found->elements},
                                  {"non_finite", found->non_finite},
                                  {"largest", found->largest},
                                  {"relative", found->relative}};
    });
  });
  return to_python(std::move(differences));
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Tensors>(module, "Tensors")
      .def_static(
          "of_directory",
          [](nb::handle directory) {
            return interruptible({tensors_in_files(local_filesystem(), from_str(directory))});
          })
      .def_static("of_source", tensors_of_source)
      .def("about", [](const Tensors& self) { return to_python(self.source->about()); })
      .def("structure", [](const Tensors& self) { return to_python(self.source->structure()); })
      .def("specs", specs_from)
      .def("tensor_files",
           [](const Tensors& self) {
             return to_python(Value::list_of(self.source->tensor_files()));
           })
      .def("add_safetensors",
           [](const Tensors& self, nb::handle relative) {
             const std::size_t first = self.source->tensors().size();
             self.source->add_safetensors(from_str(relative));
             return first;
           })
      .def("verify_rest",
           [](const Tensors& self) {
             without_gil([&] { self.source->verify_rest(allowed_cpus()); });
           })
      .def("count_non_finite", count_all_non_finite)
      .def("compare", compare_all);
  module.def("tensor_bytes", [](nb::handle tensor) { return whole_from(tensor).spec.bytes(); });
  module.def("export_tensors", [](nb::handle target, const nb::dict& means) {
    const std::string path = from_str(target);
    const std::vector<TensorMean> tensors = means_from(means);
    without_gil([&] { export_tensors(local_filesystem(), tensors, path); });
  });
  module.def("write_means", [](nb::handle target, nb::handle structure, const nb::dict& means) {
    const std::string directory = from_str(target);
    const std::vector<TensorMean> tensors = means_from(means);
    Value tree = to_value(structure);
    without_gil([&] {
      write_checkpoint_of_means(local_filesystem(), directory, std::move(tree), tensors,
                                allowed_cpus());
    });
  });
}

}  // namespace waypost::python
