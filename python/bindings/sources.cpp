#include "sources.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/hash.h"
#include "store/export.h"
#include "store/pieces.h"
#include "store/tensor_files.h"
#include "tensorflow/relocation.h"
#include "values.h"

namespace waypost::python {
namespace {

constexpr std::size_t kMaxInlineBytes = 1024;

// Gathers the tensors of a dict. `describe(leaf)` returns a Tagged to encode in the leaf's place,
// or (kind, dtype, shape, address, owner). An address of None means that the owner is a bytes
// object, and a sixth item means that the address is on a device. Ranks other than 0 gather only
// their own pieces.
//
// `describe` and `owners` must outlive it. Use it with the GIL held.
class TensorCollector {
 public:
  TensorCollector(nb::handle describe, std::vector<nb::object>& owners, std::size_t rank)
      : describe_(describe), owners_(owners), rank_(rank) {}

  // Maps the index of each tensor that is on a device to its owner.
  const nb::dict& on_device() const { return on_device_; }

  // `replicated` lists the tensors that every rank has, as (name, tensor). Each goes to the rank
  // that has the least to write so far. Every rank must give the same names and sizes.
  void share_out(const nb::list& replicated, std::size_t ranks) {
    std::vector<std::uint64_t> loads(ranks);
    for (const nb::handle each : replicated) {
      const auto parts = nb::cast<nb::tuple>(describe_(each[1]));
      TensorSpec spec = spec_of(parts);
      spec.name = unique_name(from_str(each[0]));
      const auto lightest = std::ranges::min_element(loads);
      *lightest += spec.bytes();
      owners_.push_back(parts[4]);
      replicated_.try_emplace(start_of(parts), spec);
      if (std::cmp_equal(lightest - loads.begin(), rank_)) append(std::move(spec), parts);
    }
  }

  StateView collect(nb::handle tree) {
    Encoder encoder([this](Encoder& outer, nb::handle leaf) { return add(outer, leaf); },
                    kMaxInlineBytes);
    state_.structure = encoder.encode(tree);
    return std::move(state_);
  }

 private:
  Value add(Encoder& encoder, nb::handle leaf) {
    const nb::object description = describe(encoder, leaf);
    if (!PyTuple_CheckExact(description.ptr())) return add_tagged(encoder, description);
    if (rank_ > 0 && !in_piece_) return {};
    const auto parts = nb::borrow<nb::tuple>(description);
    TensorSpec spec = spec_of(parts);
    const auto is_tied_to = [&](const TensorSpec& other) {
      return other.kind == spec.kind && other.dtype == spec.dtype && other.shape == spec.shape;
    };
    const auto shared = replicated_.find(start_of(parts));
    if (shared != replicated_.end() && is_tied_to(shared->second)) {
      return Value::tagged(kReplicatedTag, shared->second.name);
    }
    const auto [known, is_new] = by_address_.try_emplace(start_of(parts), state_.tensors.size());
    if (!is_new && spec.bytes() > 0 && is_tied_to(state_.tensors[known->second])) {
      return Value::tagged("$tensor", known->second);
    }
    spec.name = unique_name(in_piece_ ? text("{}@{}", *in_piece_, rank_) : encoder.path('.'));
    append(std::move(spec), parts);
    return Value::tagged("$tensor", state_.tensors.size() - 1);
  }

  static TensorSpec spec_of(const nb::tuple& parts) {
    TensorSpec spec{.kind = from_str(parts[0]), .dtype = from_str(parts[1])};
    for (const nb::handle extent : nb::borrow<nb::tuple>(parts[2])) {
      spec.shape.push_back(nb::cast<std::int64_t>(extent));
    }
    return spec;
  }

  static const char* start_of(const nb::tuple& parts) {
    return parts[3].is_none() ? PyBytes_AsString(parts[4].ptr()) : to_pointer(parts[3]);
  }

  void append(TensorSpec spec, const nb::tuple& parts) {
    const nb::object owner = parts[4];
    const bool is_on_device = parts.size() > 5;
    if (is_on_device) on_device_[nb::int_(state_.data.size())] = owner;
    state_.data.push_back(is_on_device ? std::string_view()
                                       : std::string_view(start_of(parts), spec.bytes()));
    state_.tensors.push_back(std::move(spec));
    owners_.push_back(owner);
  }

  Value add_tagged(Encoder& encoder, nb::handle tagged) {
    if (in_piece_ || !is_pieced(from_str(tagged.attr("tag")))) return encoder.encode(tagged);
    in_piece_ = encoder.path('.');
    Value encoded = encoder.encode(tagged);
    in_piece_.reset();
    return encoded;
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
  std::size_t rank_;
  std::optional<std::string> in_piece_;  // The path of the pieced value that is being encoded.
  StateView state_;
  nb::dict on_device_;
  std::unordered_map<const char*, std::size_t> by_address_;
  std::unordered_map<const char*, TensorSpec> replicated_;
  std::unordered_set<std::string> names_{"__metadata__"};
};

// Calls Python on whichever thread needs the tensors. Such a thread may throw only the engine's
// errors, so Python's are converted.
template <class Call>
auto call_device_runtime(const Call& call) {
  const nb::gil_scoped_acquire acquired;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;  // Ctrl-C reaches only the caller's own thread.
    fail(ErrorKind::kRuntime, "Cannot copy tensors from the GPU: {}",
         from_str(nb::repr(error.value())));
  }
}

// `tensors` is a waypost._checkpoint.cuda.DeviceTensors.
DeviceAccess device_access(nb::handle tensors) {
  const auto snapshot = [tensors](const SharedBuffer& buffer,
                                  std::span<const std::uint64_t> offsets) {
    return call_device_runtime([&] {
      const nb::object pipe =
          tensors.attr("snapshot")(buffer.descriptor(), to_python(Value::list_of(offsets)));
      return pipe.is_none() ? Descriptor() : Descriptor(nb::cast<int>(pipe));
    });
  };
  const auto fetch = [tensors](std::size_t tensor, char* destination) {
    call_device_runtime(
        [&] { tensors.attr("fetch")(tensor, reinterpret_cast<std::uintptr_t>(destination)); });
  };
  return {snapshot, fetch};
}

// `files` maps each path to (mode, contents), where a directory's contents are None.
Source make_source(nb::handle tree, nb::handle describe, const nb::dict& files, std::size_t rank,
                   const nb::list& replicated, std::size_t ranks) {
  Source made{{.on_staged = make_tensorflow_states_relative}};
  for (const auto& [path, file] : files) {
    const nb::object& contents = made.owners.emplace_back(file[1]);
    made.source.files.push_back(
        {from_str(path), contents.is_none() ? std::nullopt : std::optional(view_of(contents)),
         nb::cast<std::uint32_t>(file[0])});
  }
  if (tree.is_none()) return made;
  TensorCollector collector(describe, made.owners, rank);
  collector.share_out(replicated, ranks);
  made.source.state = collector.collect(tree);
  if (!collector.on_device().empty()) {
    made.source.state->device =
        device_access(made.owners.emplace_back(nb::module_::import_("waypost._checkpoint.cuda")
                                                   .attr("DeviceTensors")(collector.on_device())));
  }
  return made;
}

nb::bytes join_bytes(std::span<const std::string_view> parts, std::uint64_t size) {
  nb::bytes joined(nullptr, size);
  char* end = PyBytes_AsString(joined.ptr());
  without_gil([&] {
    for (const std::string_view part : parts) end += part.copy(end, part.size());
  });
  return joined;
}

// Returns the contents of the files that the source's dict becomes, by name.
nb::dict render_state(const Source& self) {
  nb::dict rendered;
  if (!self.source.state) return rendered;
  const StateView& state = *self.source.state;
  require_all_slices(state.structure);
  const std::vector<TensorFile> files = plan_tensor_files(state);
  Manifest manifest{.state = locate_tensors(state, files, 0)};
  for (const TensorFile& file : files) {
    const TensorFileContents contents(state, file);
    manifest.files.push_back(without_gil([&] { return contents.entry(); }));
    rendered[to_str(file.name)] = join_bytes(contents.parts(), file.size);
  }
  const std::string json = manifest.encode();
  rendered[to_str(kManifestName)] = nb::bytes(json.data(), json.size());
  return rendered;
}

}  // namespace

char* to_pointer(nb::handle address) { return static_cast<char*>(PyLong_AsVoidPtr(address.ptr())); }

std::string_view view_of(nb::handle bytes) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(bytes.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::string_view view(static_cast<const char*>(buffer.buf),
                              static_cast<std::size_t>(buffer.len));
  PyBuffer_Release(&buffer);
  return view;
}

void bind_sources(nb::module_& module) {
  module.def("hash_memory", [](nb::handle address, std::size_t size) {
    const std::string_view memory(to_pointer(address), size);
    return without_gil([&] {
      Hasher hasher;
      hasher.update(memory);
      return hasher.digest().hex();
    });
  });
  nb::class_<Source>(module, "Source")
      .def_static("of_directory",
                  [](nb::handle directory) {
                    return Source{{.directory = from_str(directory),
                                   .on_staged = make_tensorflow_states_relative}};
                  })
      .def_static("of_memory", make_source, nb::arg("tree").none(), nb::arg("describe"),
                  nb::arg("files"), nb::arg("rank"), nb::arg("replicated"), nb::arg("ranks"))
      .def("has_pieces",
           [](const Source& self) {
             return self.source.state && has_pieces(self.source.state->structure);
           })
      .def("render_state", render_state)
      .def("export_to", [](const Source& self, nb::handle target) {
        const std::string path = from_str(target);
        if (self.source.state) require_all_slices(self.source.state->structure);
        without_gil([&] { export_source(local_filesystem(), self.source, path); });
      });
}

}  // namespace waypost::python
