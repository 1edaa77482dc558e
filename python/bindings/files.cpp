#include "fs/files.h"

#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "base/hash.h"
#include "fs/durable_rename.h"
#include "os/machine.h"
#include "sources.h"
#include "store/layout.h"
#include "values.h"

namespace waypost::python {
namespace {

// Lists a directory's tree by the rules that a save follows, as (path, mode, is_directory).
nb::list list_tree(nb::handle directory) {
  nb::list tree;
  walk_tree(
      local_filesystem(), from_str(directory),
      [&](const std::string& relative, const FileInfo& info) {
        const std::string name = base_name(relative);
        if (name == kStagingName || name == kLeasesName) return false;
        tree.append(nb::make_tuple(to_str(relative), info.mode, info.kind == FileKind::kDirectory));
        return true;
      });
  return tree;
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("list_tree", list_tree);
  module.def("exists", [](nb::handle path) {
    const std::string target = from_str(path);
    bool found = false;
    // Like os.path.exists, it takes a path that it may not inspect for an absent one.
    without_gil([&] {
      error_of([&] { found = local_filesystem().stat(target, Links::kFollow).has_value(); });
    });
    return found;
  });
  module.def("hash_bytes", [](nb::handle bytes) { return hash_bytes(view_of(bytes)).hex(); });
  module.def("host_address", [] { return to_python(host_address()); });
  module.def("replace_file", [](nb::handle path, nb::handle contents) {
    const std::string target = from_str(path);
    const std::string_view bytes = view_of(contents);
    without_gil([&] { replace_file(local_filesystem(), target, bytes, Durability::kSynced); });
  });
  module.def("durable_rename", [](nb::handle directory, nb::handle target) {
    const std::string from = from_str(directory);
    const std::string to = from_str(target);
    without_gil([&] {
      durable_rename(local_filesystem(), from, to,
                     {.sync_first = SyncFirst::kTree, .if_taken = IfTaken::kFail});
    });
  });
}

}  // namespace waypost::python
