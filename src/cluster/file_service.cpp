#include "cluster/file_service.h"

#include "base/hash.h"
#include "base/json.h"
#include "experiment/file_sync.h"
#include "fs/durable_rename.h"
#include "fs/files.h"
#include "store/layout.h"
#include "store/restore.h"

namespace waypost {
namespace {

const std::string& contained(const Value& key) {
  if (!is_contained_path(key.string())) refuse("{} is outside the experiment.", preview(key));
  return key.string();
}

}  // namespace

RpcClient::Answer FileService::serve(std::size_t node, const Value& call,
                                     std::string_view bytes) const {
  const std::string& method = call.at("method").string();
  if (method == "read") return read(call);
  if (method == "link") return {link(node, call)};
  if (method == "list") {
    Value::List rows;
    list(contained(call.at("key")), rows);
    return {std::move(rows)};
  }
  if (method == "write") {
    write(node, call, bytes);
  } else if (method == "remove") {
    // A node may remove only the parts of ranks. The controller deletes checkpoints.
    for (const Value& key : call.at("keys").list()) {
      const std::vector<std::string_view> parts = split(key.string(), '/');
      if (parts.size() < 3 || parts[0] != kStagingName) continue;
      remove_tree(fs_, path_of(join_path(parts[0], parts[1])));
    }
  } else if (method == "make_journal_durable") {
    make_journal_durable_();
  } else {
    refuse("A node called the unknown method {}.", preview(method));
  }
  return {};
}

void FileService::clear(std::size_t node) const { remove_tree(fs_, node_staging_area(node)); }

std::string FileService::path_of(const Value& key) const {
  return join_path(root_, contained(key));
}

std::string FileService::node_staging_area(std::size_t node) const {
  return join_path(root_, text("{}/node-{}", kStagingName, node));
}

// Returns where a file is staged. A checkpoint's files share one directory, and any other file is
// staged alone until it is whole.
std::string FileService::staged_path_of(std::size_t node, const std::string& key) const {
  const std::string unit = checkpoint_above(key).value_or(key);
  return join_path(node_staging_area(node), hash_bytes(unit).hex()) + key.substr(unit.size());
}

RpcClient::Answer FileService::read(const Value& call) const {
  const std::unique_ptr<File> file = fs_.open(path_of(call.at("key")));
  if (!file) return {};
  const FileInfo info = file->info();
  const std::uint64_t offset = call.at("offset").count();
  std::string bytes(std::min<std::uint64_t>(info.size - std::min(info.size, offset), kChunkBytes),
                    '\0');
  bytes.resize(file->read(offset, bytes));
  return {info.mode, std::move(bytes)};
}

void FileService::write(std::size_t node, const Value& call, std::string_view bytes) const {
  const std::string& key = contained(call.at("key"));
  const std::string staged = staged_path_of(node, key);
  if (call.at("offset") == 0) {
    make_directories(fs_, parent_path(staged));
    fs_.remove(staged);
  }
  const std::unique_ptr<File> file = fs_.open_to_append(staged);
  file->append(bytes);
  if (!call.at("is_last").boolean()) {
    file->start_sync();
    return;
  }
  fs_.set_mode(staged, static_cast<std::uint32_t>(call.at("mode").count()));
  file->sync();
  deliver(staged, key);
}

bool FileService::link(std::size_t node, const Value& call) const {
  const std::string& key = contained(call.at("key"));
  const std::string staged = staged_path_of(node, key);
  make_directories(fs_, parent_path(staged));
  // Only tensor files are shared, as on one machine, because a user's files may be edited in place.
  if (!key.ends_with(".safetensors") || !fs_.link(path_of(call.at("from")), staged)) return false;
  deliver(staged, key);
  return true;
}

void FileService::deliver(const std::string& staged, const std::string& key) const {
  const std::optional<std::string> checkpoint = checkpoint_above(key);
  if (!checkpoint) {
    make_directories(fs_, parent_path(path_of(key)));
    fs_.replace(staged, path_of(key));
  } else if (key == join_path(*checkpoint, kManifestName)) {
    commit(parent_path(staged), path_of(*checkpoint));
  }
}

void FileService::commit(const std::string& staged, const std::string& target) const {
  const Manifest manifest = require_manifest(fs_, staged);
  for (const std::string& each : manifest.directories) {
    make_directories(fs_, join_path(staged, each));
    fs_.sync_directory(join_path(staged, each));
  }
  check_file_sizes(fs_, staged);
  const auto before_rename = [&] {
    make_journal_durable_();
    fs_.make_directory(parent_path(target));
  };
  // The node will report this name, so no other name will do.
  durable_rename(fs_, staged, target,
                 {.sync_first = SyncFirst::kDirectory,
                  .if_taken = IfTaken::kFail,
                  .before_rename = before_rename});
  // A trial's directory is created without a sync.
  fs_.sync_directory(parent_path(parent_path(target)));
}

void FileService::list(const std::string& key, Value::List& rows) const {
  for (const std::string& name : fs_.list(join_path(root_, key))) {
    const std::string inner = join_path(key, name);
    const std::optional<FileInfo> info = fs_.stat(join_path(root_, inner), Links::kKeep);
    if (info && info->kind == FileKind::kDirectory) list(inner, rows);
    if (info && info->kind == FileKind::kFile) rows.emplace_back(Value::List{inner, info->size});
  }
}

}  // namespace waypost
