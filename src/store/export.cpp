#include "store/export.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/random.h"
#include "fs/durable_rename.h"
#include "fs/files.h"
#include "store/layout.h"
#include "store/tensor_files.h"

namespace waypost {
namespace {

void remove_earlier_export(FileSystem& fs, const std::string& target) {
  std::optional<Manifest> earlier;
  error_of([&] { earlier = read_manifest(fs, target); });
  if (earlier && !earlier->about.is_null() && find_store_root(fs, target)) {
    refuse("{} is a stored checkpoint, and is never overwritten. Choose another path.", target);
  }
  fs.remove(join_path(target, kManifestName));
  if (!earlier || !earlier->state) return;
  const auto by_file = earlier->tensors_by_file();
  for (std::size_t i = 0; i < by_file.size(); ++i) {
    if (!by_file[i].empty()) fs.remove(join_path(target, base_name(earlier->files[i].path)));
  }
  for (const std::string_view name : {kMetadataName, kPreprocessorName}) {
    fs.remove(join_path(target, name));
  }
}

}  // namespace

void export_source(FileSystem& fs, const CheckpointSource& source, const std::string& target) {
  make_directories(fs, target);
  remove_earlier_export(fs, target);
  if (!source.directory.empty()) copy_tree(fs, source.directory, target);
  write_loose_files(fs, target, source.files);
  if (source.state) {
    for (const TensorFile& file : plan_tensor_files(*source.state)) {
      fs.remove(join_path(target, file.name));
    }
    Manifest manifest;
    write_state(fs, target, *source.state, nullptr, manifest);
    write_manifest(fs, target, manifest)->sync();
    fs.sync_directory(target);
    return;
  }
  const std::optional<Manifest> manifest = read_manifest(fs, target);
  if (!manifest) return;
  // git and bucket tools omit empty directories when they copy a checkpoint.
  for (const std::string& each : manifest->directories)
    make_directories(fs, join_path(target, each));
  // An export of plain files gets no manifest, so that it equals the saved tree and can be edited.
  if (!manifest->state) fs.remove(join_path(target, kManifestName));
}

void export_tensors(FileSystem& fs, std::span<const TensorMean> tensors, const std::string& path) {
  const StateView state = outline_of(tensors);
  std::vector<std::size_t> all(state.tensors.size());
  std::iota(all.begin(), all.end(), std::size_t{0});
  // Transformers refuses a file whose metadata does not name a framework.
  const auto has = [&](std::string_view kind) {
    return std::ranges::count(state.tensors, kind, &TensorSpec::kind) > 0;
  };
  const char* format = "np";
  if (has("jax")) format = "flax";
  if (has("torch")) format = "pt";
  const TensorFile plan =
      plan_tensor_file(state, path, std::move(all), Value::Map{{"format", format}});
  make_directories(fs, parent_path(path));
  const std::string temporary = text("{}.{:016x}{}", path, fresh_entropy(), kTransientSuffix);
  const std::unique_ptr<File> file = create_new(fs, temporary);
  try {
    write_means(*file, plan, tensors);
    file->sync();
    durable_rename(fs, temporary, path,
                   {.sync_first = SyncFirst::kNothing, .if_taken = IfTaken::kReplace});
  } catch (...) {
    error_of([&] { fs.remove(temporary); });
    throw;
  }
}

}  // namespace waypost
