#include <cstring>

#include "base/json.h"
#include "fs/files.h"
#include "fuzz.h"
#include "store/pieces.h"
#include "store/restore.h"
#include "store/snapshot.h"
#include "store/source.h"
#include "store/tensor_scans.h"
#include "support/memory_filesystem.h"
#include "tensorflow/state_file.h"

namespace waypost::fuzz {
namespace {

constexpr std::size_t kFileBytes = 1024;

void use_pieces(const Value& structure) {
  accepts([&] { require_all_slices(structure); });
  Value whole = structure;
  accepts([&] { join_pieces(whole, structure, 1, 1); });
}

std::vector<std::string> read_tensors(FileSystem& fs, const Manifest& manifest) {
  std::vector<std::string> tensors;
  for (const StoredTensor& tensor : manifest.state->tensors) {
    expect(tensor.spec.bytes() <= manifest.files.at(tensor.file).size, "a tensor fits its file");
    tensors.emplace_back(tensor.spec.bytes(), '?');
  }
  std::vector<char*> destinations;
  destinations.reserve(tensors.size());
  for (std::string& tensor : tensors) destinations.push_back(tensor.data());
  read_verified(fs, "/checkpoint", manifest, destinations, 1);
  return tensors;
}

void use_manifest(const Manifest& manifest) {
  const std::string encoded = manifest.encode();
  expect(parse_manifest(encoded, "").encode() == encoded, "a manifest reads as it was written");
  std::vector<std::string> paths = manifest.directories;
  for (const FileEntry& file : manifest.files) {
    paths.push_back(file.path);
    expect(file.size <= manifest.total_bytes(), "the whole is as large as each file");
  }
  for (const std::string& path : paths) {
    expect(!path.starts_with('/') && text("/{}/", path).find("/../") == std::string::npos,
           "each path stays in the checkpoint");
  }
  if (!manifest.state) return;
  use_pieces(manifest.state->structure);
  MemoryFileSystem fs;
  make_directories(fs, "/checkpoint");
  for (const FileEntry& file : manifest.files) {
    if (file.size > kFileBytes) return;
    accepts([&] {
      create_new(fs, join_path("/checkpoint", file.path))->append(std::string(file.size, '\0'));
    });
  }
  accepts([&] { read_tensors(fs, manifest); });
}

void check_tensor_header(std::string_view file) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const Value header = parse_json(file.substr(sizeof length, length));
  std::uint64_t end = 0;
  for (const auto& [name, entry] : header.map()) {
    expect(name != "__metadata__" && header.find(name) == &entry, "each name is a tensor's own");
    expect(entry.at("data_offsets").list().at(0) == Value(end), "tensors follow without gaps");
    end = entry.at("data_offsets").list().at(1).count();
  }
  expect(sizeof length + length + end == file.size(), "the last tensor ends its file");
}

void commit_snapshot(std::string_view buffer) {
  StateView state;
  if (!accepts([&] { state = read_snapshot(buffer); })) return;
  use_pieces(state.structure);
  MemoryFileSystem fs;
  make_directories(fs, "/checkpoint");
  Manifest written;
  if (!accepts([&] { write_state(fs, "/checkpoint", state, nullptr, written); })) return;
  const Manifest manifest = parse_manifest(written.encode(), "");
  expect(std::ranges::equal(read_tensors(fs, manifest), state.data), "tensors come back the same");
  for (const FileEntry& file : manifest.files) {
    check_tensor_header(*read_file(fs, join_path("/checkpoint", file.path), SIZE_MAX));
  }
}

void scan_safetensors(std::string_view file) {
  MemoryFileSystem fs;
  make_directories(fs, "/files");
  create_new(fs, "/files/model.safetensors")->append(file);
  TensorSource source(fs, "/files", {});
  if (!accepts([&] { source.add_safetensors("model.safetensors"); })) return;
  for (std::size_t i = 0; i < source.tensors().size(); ++i) {
    const TensorSpec& spec = source.tensors()[i];
    const WholeTensor tensor{spec, {{std::vector<std::int64_t>(spec.shape.size()), i}}};
    count_non_finite(source, tensor);
    const auto difference = compare_tensors(source, tensor, source, tensor);
    expect(difference && difference->differing == 0, "a tensor equals itself");
  }
}

}  // namespace

void manifest(std::string_view input) {
  for (const std::string& json : {std::string(input), sealed(trim(input))}) {
    Manifest parsed;
    if (accepts([&] { parsed = parse_manifest(json, ""); })) use_manifest(parsed);
  }
}

// Parses the input as a snapshot, and then as a snapshot's description, and writes the safetensors
// files of each. It also reads both as a safetensors file of another program's.
void tensors(std::string_view input) {
  commit_snapshot(input);
  scan_safetensors(input);
  const std::uint64_t length = input.size();
  std::string buffer = std::string(reinterpret_cast<const char*>(&length), sizeof length) += input;
  for (std::size_t i = 0; i < kFileBytes; ++i) buffer += static_cast<char>(i % 251);
  commit_snapshot(buffer);
  scan_safetensors(buffer);
}

void tensorflow(std::string_view input) {
  const std::optional<TensorFlowState> state = TensorFlowState::parse(input);
  if (!state) return;
  const std::optional<TensorFlowState> again = TensorFlowState::parse(state->encode());
  expect(again && again->newest == state->newest && again->prefixes == state->prefixes &&
             again->timestamps == state->timestamps &&
             again->last_preserved == state->last_preserved,
         "a state file reads as it was written");
}

}  // namespace waypost::fuzz
