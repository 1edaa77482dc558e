#include "store/manifest.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "store/pieces.h"

namespace waypost {
namespace {

constexpr std::string_view kFormat = "waypost-checkpoint";
constexpr std::int64_t kVersion = 1;
constexpr std::string_view kStateFeature = "state";
constexpr std::string_view kPickleFeature = "pickle";
constexpr std::string_view kPiecesFeature = "pieces";

std::string version_problem(const Value& root) {
  if (root["format"] != kFormat) return "it is not a checkpoint manifest";
  if (root["version"] != kVersion) {
    return text("it has format version {}, and this release reads version {}",
                preview(root["version"]), kVersion);
  }
  for (const std::string& feature : root.at("features").strings()) {
    if (feature != kStateFeature && feature != kPickleFeature && feature != kPiecesFeature) {
      return text("it needs the feature '{}', which this release lacks", feature);
    }
  }
  return {};
}

const std::string& contained(const Value& entry) {
  const std::string& path = entry.string();
  if (!is_contained_path(path)) refuse("The path {} leaves the directory.", preview(path));
  return path;
}

Manifest from_value(Value root) {
  Manifest manifest{.about = root.take("about")};
  for (const Value& path : root.at("directories").list()) {
    manifest.directories.push_back(contained(path));
  }
  std::set<std::string_view> seen;
  std::int64_t total = 0;
  for (const Value& file : root.at("files").list()) {
    const std::string& path = contained(file.at("path"));
    if (!seen.insert(path).second) refuse("The file {} is listed twice.", preview(path));
    manifest.files.push_back({path, file.at("size").count(), file.at("xxh3").string()});
    if (__builtin_add_overflow(total, manifest.files.back().size, &total)) {
      refuse("The total size of its files overflows.");
    }
    if (file["copy"].is_null()) continue;
    manifest.files.back().copy = file["copy"].count();
    manifest.files.back().mtime_ns = file.at("mtime_ns").integer();
  }
  if (root["state"].is_null()) return manifest;

  Value state = root.take("state");
  manifest.state = StoredState{.structure = state.take("structure")};
  std::vector<StoredTensor>& tensors = manifest.state->tensors;
  for (const Value& tensor : state.at("tensors").list()) {
    tensors.push_back(
        {TensorSpec::from_value(tensor), tensor.at("file").count(), tensor.at("offset").count()});
    if (tensors.back().file >= manifest.files.size()) refuse("A tensor names no listed file.");
  }
  const auto by_file = manifest.tensors_by_file();
  for (std::size_t file = 0; file < by_file.size(); ++file) {
    std::uint64_t end = 0;
    for (const std::size_t index : by_file[file]) {
      const StoredTensor& tensor = tensors[index];
      const bool overlaps = tensor.offset < end;
      end = tensor.offset + tensor.spec.bytes();
      if (overlaps || end > manifest.files[file].size) {
        refuse("The tensor '{}' lies outside its part of its file.", tensor.spec.name);
      }
    }
  }
  return manifest;
}

}  // namespace

std::uint64_t Manifest::total_bytes() const {
  std::uint64_t total = 0;
  for (const FileEntry& file : files) total += file.size;
  return total;
}

Footprint Manifest::footprint(std::uint64_t manifest_bytes) const {
  Footprint footprint{.own_bytes = manifest_bytes};
  for (const FileEntry& file : files) {
    if (file.copy == 0) {
      footprint.own_bytes += file.size;
    } else {
      footprint.shared.push_back({file.copy, file.size});
    }
  }
  return footprint;
}

std::vector<std::vector<std::size_t>> Manifest::tensors_by_file() const {
  std::vector<std::vector<std::size_t>> by_file(files.size());
  if (!state) return by_file;
  const std::vector<StoredTensor>& tensors = state->tensors;
  for (std::size_t i = 0; i < tensors.size(); ++i) by_file[tensors[i].file].push_back(i);
  for (std::vector<std::size_t>& indexes : by_file) {
    // An empty tensor shares its offset with the next one.
    std::ranges::sort(indexes, {}, [&](std::size_t i) {
      return std::pair(tensors[i].offset, tensors[i].spec.bytes());
    });
  }
  return by_file;
}

std::string Manifest::encode() const {
  Value::List features;
  Value stored_state;
  if (state) {
    features.emplace_back(kStateFeature);
    if (std::ranges::any_of(state->tensors, [](const StoredTensor& tensor) {
          return tensor.spec.kind == kPickleFeature;
        })) {
      features.emplace_back(kPickleFeature);
    }
    if (has_pieces(state->structure)) features.emplace_back(kPiecesFeature);
    Value::List tensors;
    for (const StoredTensor& tensor : state->tensors) {
      Value& entry = tensors.emplace_back(tensor.spec.to_value());
      entry.set("file", tensor.file);
      entry.set("offset", tensor.offset);
    }
    stored_state.set("structure", state->structure);
    stored_state.set("tensors", std::move(tensors));
  }
  Value::List entries;
  for (const FileEntry& file : files) {
    entries.emplace_back(Value::Map{{"path", file.path}, {"size", file.size}, {"xxh3", file.xxh3}});
    if (file.copy == 0) continue;
    entries.back().set("copy", file.copy);
    entries.back().set("mtime_ns", file.mtime_ns);
  }
  Value root = Value::Map{{"format", kFormat},
                          {"version", kVersion},
                          {"features", features},
                          {"about", about},
                          {"directories", Value::list_of(directories)}};
  root.set("files", std::move(entries));
  root.set("state", std::move(stored_state));
  std::string json;
  append_sealed(json, root);
  if (json.size() >= kMaxManifestBytes) {
    refuse("The checkpoint's plain values take more than {}. Store long lists as arrays.",
           readable_bytes(kMaxManifestBytes));
  }
  return json + "\n";
}

Manifest parse_manifest(std::string_view json, const std::string& path) {
  json = trim(json);
  const bool sealed = has_valid_seal(json);
  std::string problem;
  try {
    Value root = parse_json(json);
    problem = version_problem(root);
    if (sealed && problem.empty()) return from_value(std::move(root));
  } catch (const Error& error) {
    fail(ErrorKind::kDamaged, "The manifest {} is damaged. {}", path, error.what());
  }
  if (sealed) fail(ErrorKind::kUnsupported, "Cannot read {}: {}. Upgrade Waypost.", path, problem);
  fail(ErrorKind::kDamaged, "The manifest {} is damaged: its checksum is wrong{}{}.", path,
       problem.empty() ? "" : "; ", problem);
}

std::optional<Manifest> read_manifest(ReadableFiles& fs, const std::string& directory) {
  const std::string path = join_path(directory, kManifestName);
  const std::optional<std::string> json = read_file(fs, path, kMaxManifestBytes);
  if (!json) return std::nullopt;
  return parse_manifest(*json, path);
}

}  // namespace waypost
