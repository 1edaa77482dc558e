#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "fs/files.h"
#include "fs/memory_files.h"
#include "os/machine.h"
#include "sources.h"
#include "store/pieces.h"
#include "store/reader.h"
#include "store/restore.h"
#include "values.h"

namespace waypost::python {
namespace {

// A StateReader, with the objects that keep its input alive.
struct Reader {
  StateReader state;
  std::shared_ptr<MemoryFiles> files;
  nb::object owner;
};

nb::object read_directory(nb::handle path, bool required) {
  const std::string directory = from_str(path);
  std::optional<Manifest> manifest = without_gil([&] {
    return required ? std::optional(require_manifest(local_filesystem(), directory))
                    : read_manifest(local_filesystem(), directory);
  });
  if (!manifest) return nb::none();
  return nb::cast(Reader{StateReader(local_filesystem(), directory, std::move(*manifest))});
}

// Returns a reader of the source's dict, or else of the checkpoint that its loose files form.
nb::object read_source(nb::handle owner) {
  const CheckpointSource& source = nb::cast<const Source&>(owner).source;
  if (source.state) return nb::cast(Reader{StateReader(*source.state), {}, nb::borrow(owner)});
  const std::string directory = "<bytes>";
  const auto files = std::make_shared<MemoryFiles>();
  for (const LooseFile& file : source.files) {
    if (file.contents) files->add(join_path(directory, file.path), *file.contents);
  }
  std::optional<Manifest> manifest = read_manifest(*files, directory);
  if (!manifest) return nb::none();
  return nb::cast(
      Reader{StateReader(*files, directory, std::move(*manifest)), files, nb::borrow(owner)});
}

nb::list tensor_specs(const Reader& self) {
  nb::list specs;
  for (const TensorSpec& spec : self.state.tensors()) {
    specs.append(
        nb::make_tuple(spec.kind, spec.dtype, to_python(Value::list_of(spec.shape)), spec.bytes()));
  }
  return specs;
}

// Returns the names of the files that hold the dict.
nb::list state_files(const Reader& self) {
  nb::list names;
  const Manifest* manifest = self.state.manifest();
  names.append(to_str(kManifestName));
  if (manifest == nullptr) return names;
  const auto by_file = manifest->tensors_by_file();
  for (std::size_t i = 0; i < by_file.size(); ++i) {
    if (!by_file[i].empty()) names.append(to_str(manifest->files[i].path));
  }
  return names;
}

void read_tensors(const Reader& self, const nb::dict& addresses, bool verify_all) {
  std::vector<char*> destinations(self.state.tensors().size());
  for (const auto& [index, address] : addresses) {
    destinations.at(nb::cast<std::size_t>(index)) = to_pointer(address);
  }
  const VerifyScope scope = verify_all ? VerifyScope::kAllFiles : VerifyScope::kFilesRead;
  without_gil([&] { self.state.read(destinations, scope, allowed_cpus()); });
}

void verify_tensors(const Reader& self, const nb::list& indexes) {
  std::vector<std::size_t> tensors;
  for (const nb::handle index : indexes) tensors.push_back(nb::cast<std::size_t>(index));
  without_gil([&] { self.state.verify(tensors, allowed_cpus()); });
}

nb::object about(const Reader& self, const std::string& key) {
  const Manifest* manifest = self.state.manifest();
  return manifest != nullptr ? to_python(manifest->about[key]) : nb::none();
}

}  // namespace

void bind_readers(nb::module_& module) {
  module.attr("MANIFEST_NAME") = to_str(kManifestName);
  module.attr("METADATA_NAME") = to_str(kMetadataName);
  module.attr("PREPROCESSOR_NAME") = to_str(kPreprocessorName);

  nb::class_<Reader>(module, "Reader")
      .def_static("of_directory", read_directory, nb::arg("directory"), nb::kw_only(),
                  nb::arg("required"))
      .def_static("of_source", read_source)
      .def("about", about)
      .def("has_dict", [](const Reader& self) { return !self.state.structure().is_null(); })
      .def("has_pieces", [](const Reader& self) { return has_pieces(self.state.structure()); })
      .def("structure", [](const Reader& self,
                           nb::handle decode) { return to_python(self.state.structure(), decode); })
      .def("tensors", tensor_specs)
      .def("state_files", state_files)
      .def("read", read_tensors, nb::arg("addresses"), nb::kw_only(), nb::arg("verify_all"))
      .def("verify", verify_tensors);
}

}  // namespace waypost::python
