#include "checkpoints.h"

#include <nanobind/stl/string.h>

#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "base/files.h"
#include "base/machine.h"
#include "store/restore.h"
#include "values.h"

namespace waypost::python {
namespace {

constexpr std::size_t kMaxInlineBytes = 1024;
constexpr std::uint64_t kMaxMetadataBytes = 64U << 20U;

char* to_pointer(nb::handle address) { return static_cast<char*>(PyLong_AsVoidPtr(address.ptr())); }

// Gathers the tensors of a dict. `describe(leaf)` gives a Tagged to encode in the leaf's place, or
// (kind, dtype, shape, address, owner), where a None address means that the owner is bytes.
class TensorCollector {
 public:
  TensorCollector(nb::handle describe, std::vector<nb::object>& owners)
      : describe_(describe), owners_(owners) {}

  StateView collect(nb::handle tree) {
    Encoder encoder([this](Encoder& outer, nb::handle leaf) { return add(outer, leaf); },
                    kMaxInlineBytes);
    state_.structure = encoder.encode(tree);
    return std::move(state_);
  }

 private:
  Value add(Encoder& encoder, nb::handle leaf) {
    const nb::object description = describe(encoder, leaf);
    if (!PyTuple_CheckExact(description.ptr())) return encoder.encode(description);
    const auto parts = nb::borrow<nb::tuple>(description);
    TensorSpec spec{.kind = from_str(parts[0]), .dtype = from_str(parts[1])};
    for (const nb::handle extent : nb::borrow<nb::tuple>(parts[2])) {
      spec.shape.push_back(nb::cast<std::int64_t>(extent));
    }
    const nb::object owner = parts[4];
    const char* start = parts[3].is_none() ? PyBytes_AsString(owner.ptr()) : to_pointer(parts[3]);
    const std::string_view data(start, spec.bytes());

    const auto [known, is_new] = by_address_.try_emplace(start, state_.tensors.size());
    if (!is_new && !data.empty()) {
      const TensorSpec& other = state_.tensors[known->second];
      const bool tied =
          other.kind == spec.kind && other.dtype == spec.dtype && other.shape == spec.shape;
      if (tied) return Value::tagged("$tensor", known->second);
    }
    spec.name = unique_name(encoder.path('.'));
    state_.tensors.push_back(std::move(spec));
    state_.data.push_back(data);
    owners_.push_back(owner);
    return Value::tagged("$tensor", state_.tensors.size() - 1);
  }

  nb::object describe(const Encoder& encoder, nb::handle leaf) const {
    try {
      return describe_(leaf);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
      refuse("'{}' cannot be saved: {}. Leave it out, or save what is needed to build it again.",
             encoder.path('/'), from_str(nb::str(error.value())));
    }
  }

  // safetensors needs names that are distinct UTF-8, and reserves one.
  std::string unique_name(const std::string& path) {
    std::string name = is_utf8(path) && !path.starts_with('$') ? path : "tensor";
    while (!names_.insert(name).second) name += text("#{}", names_.size());
    return name;
  }

  nb::handle describe_;
  std::vector<nb::object>& owners_;
  StateView state_;
  std::unordered_map<const char*, std::size_t> by_address_;
  std::unordered_set<std::string> names_{"__metadata__"};
};

struct Stored {
  std::string directory;
  Manifest manifest;
};

std::optional<Stored> open_stored(const std::string& directory, bool required) {
  if (required) return Stored{directory, require_manifest(local_filesystem(), directory)};
  std::optional<Manifest> manifest = read_manifest(local_filesystem(), directory);
  if (!manifest) return std::nullopt;
  return Stored{directory, std::move(*manifest)};
}

// `allocate(kind, dtype, shape, bytes)` gives (holder, address), and `build(holders)` a decoder.
nb::object load_state(const Stored& stored, nb::handle allocate, nb::handle build) {
  if (!stored.manifest.state) return nb::none();
  const StoredState& state = *stored.manifest.state;
  nb::list holders;
  std::vector<char*> destinations;
  for (const StoredTensor& tensor : state.tensors) {
    const TensorSpec& spec = tensor.spec;
    const auto made = nb::cast<nb::tuple>(
        allocate(spec.kind, spec.dtype, to_python(Value::list_of(spec.shape)), spec.bytes()));
    holders.append(made[0]);
    destinations.push_back(to_pointer(made[1]));
  }
  without_gil([&] {
    read_verified(local_filesystem(), stored.directory, stored.manifest, destinations,
                  allowed_cpus());
  });
  return to_python(state.structure, build(holders));
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<Source>(module, "Source")
      .def_static("of_directory",
                  [](nb::handle directory) { return Source{{.directory = from_str(directory)}}; })
      .def_static("of_dict",
                  [](nb::handle tree, nb::handle describe, std::string metadata) {
                    Source made{{.metadata = std::move(metadata)}};
                    made.source.state = TensorCollector(describe, made.owners).collect(tree);
                    return made;
                  })
      .def("export_to", [](const Source& self, nb::handle target) {
        const std::string path = from_str(target);
        without_gil([&] { export_source(local_filesystem(), self.source, path); });
      });

  nb::class_<Stored>(module, "Stored")
      .def_static("open",
                  [](nb::handle directory, bool required) -> nb::object {
                    std::optional<Stored> stored = open_stored(from_str(directory), required);
                    return stored ? nb::cast(std::move(*stored)) : nb::none();
                  })
      .def_prop_ro("cursor",
                   [](const Stored& self) { return to_python(self.manifest.about["cursor"]); })
      .def_prop_ro("experiment",
                   [](const Stored& self) { return to_python(self.manifest.about["experiment"]); })
      .def("load", load_state)
      .def("verify", [](const Stored& self) {
        without_gil([&] {
          read_verified(local_filesystem(), self.directory, self.manifest, {}, allowed_cpus());
        });
      });

  module.def("read_metadata", [](nb::handle directory) {
    const std::string path = join_path(from_str(directory), kMetadataName);
    return to_str(read_file(local_filesystem(), path, kMaxMetadataBytes).value_or("{}"));
  });
  module.def("write_metadata", [](nb::handle directory, const std::string& json) {
    replace_file(local_filesystem(), join_path(from_str(directory), kMetadataName), json,
                 Durability::kSynced);
  });
}

}  // namespace waypost::python
