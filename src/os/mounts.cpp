#include "os/mounts.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fail.h"
#include "base/random.h"
#include "fs/files.h"
#include "os/machine.h"

namespace waypost {
namespace {

struct BucketProgram {
  std::string_view name;  // The subtype of its mounts or, where they have none, their source.
  std::string_view scheme;
  std::string_view obstacle;  // It is empty if that depends on the bucket.
};

constexpr std::string_view kCopiesToRename =
    "it renames a directory one file at a time, so a checkpoint could be left in part";
constexpr auto kBucketPrograms = std::to_array<BucketProgram>({
    {"mountpoint-s3", "s3", "it can neither rename a directory nor append after a sync"},
    {"s3fs", "s3", kCopiesToRename},
    {"blobfuse", "az", "a sync does not upload a file, so a lost machine would lose checkpoints"},
    {"rclone", "<s3, gs or az>", "it ignores syncs, so a lost machine would lose checkpoints"},
    {"gcsfuse", "gs", ""},  // It renames atomically in a bucket with a hierarchical namespace.
});

const BucketProgram* program_of(const Mount& mount) {
  constexpr std::string_view kPrefix = "fuse.";
  if (!mount.type.starts_with("fuse")) return nullptr;
  const std::string name =
      mount.type.starts_with(kPrefix) ? mount.type.substr(kPrefix.size()) : mount.source;
  const auto* const found = std::ranges::find_if(kBucketPrograms, [&](const BucketProgram& each) {
    return name == each.name || name == text("{}2", each.name);
  });
  return found != kBucketPrograms.end() ? found : nullptr;
}

// Such a mount may be all that a user has, or hold an experiment already.
bool is_refused_by_name(const BucketProgram* program) {
  const char* trusted = std::getenv("WAYPOST_TRUST_MOUNT");
  const bool is_trusted = trusted != nullptr && std::string_view(trusted) == "1";
  return program != nullptr && !program->obstacle.empty() && !is_trusted;
}

// The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits.
std::string unescape_field(std::string_view field) {
  std::string plain;
  for (std::size_t at = 0; at < field.size(); ++at) {
    if (field[at] != '\\' || at + 3 >= field.size()) {
      plain += field[at];
      continue;
    }
    int code = 0;
    for (const char digit : field.substr(at + 1, 3)) code = code * 8 + (digit - '0');
    plain += static_cast<char>(code);
    at += 3;
  }
  return plain;
}

void try_commit(FileSystem& fs, const std::string& area, std::string_view& step) {
  const std::string staged = join_path(area, "staged");
  step = "append to a file after a sync";
  fs.make_directory(staged);
  {
    const std::unique_ptr<File> log = create_new(fs, join_path(staged, "log"));
    for (const std::string_view record : {"first\n", "second\n"}) {
      log->append(record);
      log->sync();
    }
  }
  step = "replace a file by a rename";
  replace_file(fs, join_path(staged, "log"), "third\n", Durability::kSynced);
  step = "rename a directory";
  fs.rename(staged, join_path(area, "committed"));
}

std::string_view trim_slashes(std::string_view path) {
  while (path.starts_with('/')) path.remove_prefix(1);
  while (path.ends_with('/')) path.remove_suffix(1);
  return path;
}

}  // namespace

std::optional<Mount> find_mount(std::string_view mountinfo, const std::string& real_path) {
  constexpr std::ptrdiff_t kFieldsBeforeTags = 6;
  std::optional<Mount> found;
  for (const std::string_view line : split(mountinfo, '\n')) {
    const std::vector<std::string_view> fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < kFieldsBeforeTags || fields.end() - dash < 3) continue;
    std::string point = unescape_field(fields[4]);
    if (point != "/" && real_path != point && !real_path.starts_with(point + "/")) continue;
    // Of two mounts on one point, the later hides the earlier.
    if (found && point.size() < found->point.size()) continue;
    found = Mount{unescape_field(fields[3]), std::move(point), unescape_field(dash[1]),
                  unescape_field(dash[2]), fields[5].starts_with("ro")};
  }
  return found;
}

std::string commit_obstacle(FileSystem& fs, const Mount& mount,
                            const std::string& existing_directory) {
  const BucketProgram* program = program_of(mount);
  if (is_refused_by_name(program)) return std::string(program->obstacle);
  if (program != nullptr && mount.is_read_only) return "it is read-only";
  const std::string area =
      join_path(existing_directory, text(".waypost-probe-{:016x}", fresh_entropy()));
  // A lack of permission or of space is for the real write to report.
  if (error_of([&] { fs.make_directory(area); })) return {};
  std::string_view step;
  const std::optional<Error> error = error_of([&] { try_commit(fs, area, step); });
  error_of([&] { remove_tree(fs, area); });
  constexpr std::array kUnsupported{ENOSYS, EOPNOTSUPP, EPERM, EXDEV, EINVAL, ESPIPE, EMFILE};
  if (!error || std::ranges::count(kUnsupported, error->system_code()) == 0) return {};
  // EMFILE is gcsfuse's refusal of a rename. At any other step it is this process's own limit.
  if (error->system_code() == EMFILE && !step.starts_with("rename")) return {};
  return text("it cannot {}", step);
}

std::string bucket_uri(const Mount& mount, const std::string& real_path) {
  const BucketProgram* program = program_of(mount);
  if (program == nullptr) return {};
  std::string_view scheme = program->scheme;
  std::string_view bucket = scheme == "az" ? "<container>" : "<bucket>";
  if (program->name == "gcsfuse") {
    // A mount of all buckets has one directory for each.
    bucket = mount.source == "gcsfuse" ? std::string_view() : std::string_view(mount.source);
  } else if (program->name == "rclone" && mount.source.find(':') != std::string::npos) {
    // The source is remote:bucket/prefix. Only a remote without a name gives its kind, as ":s3:".
    bucket = std::string_view(mount.source).substr(mount.source.find(':', 1) + 1);
    if (mount.source.starts_with(":s3")) scheme = "s3";
    if (mount.source.starts_with(":gcs")) scheme = "gs";
    if (mount.source.starts_with(":azureblob")) scheme = "az";
  }
  std::string key(trim_slashes(bucket));
  key = join_path(key, trim_slashes(mount.root));
  key = join_path(key, trim_slashes(std::string_view(real_path).substr(mount.point.size())));
  return text("{}://{}", scheme, key);
}

void require_commit_support(const std::string& directory, StoreUse use) {
  std::string existing = directory;
  struct statfs filesystem{};
  while (::statfs(existing.c_str(), &filesystem) != 0) {
    if (errno != ENOENT || existing == parent_path(existing)) return;
    existing = parent_path(existing);
  }
  // A sandbox or a virtual machine passes its host's mounts through as 9P or FUSE.
  constexpr std::int64_t kFuseMagic = 0x65735546;
  if (filesystem.f_type != kFuseMagic && filesystem.f_type != V9FS_MAGIC) return;
  // A command claims the directory many times a second while it waits.
  thread_local std::optional<std::size_t> last_passed;
  const std::size_t key = std::hash<std::string>()(directory);
  if (last_passed == key) return;

  const std::unique_ptr<char, void (*)(void*)> resolved(::realpath(existing.c_str(), nullptr),
                                                        std::free);
  if (!resolved) return;
  const std::string_view missing = existing == "."
                                       ? std::string_view(directory)
                                       : std::string_view(directory).substr(existing.size());
  const std::string real_path = join_path(resolved.get(), trim_slashes(missing));
  const Mount mount = find_mount(read_kernel_file("/proc/self/mountinfo"), real_path)
                          .value_or(Mount{.point = resolved.get(), .type = "fuse"});
  if (use == StoreUse::kMayOnlyRead && mount.is_read_only) return;
  const std::string obstacle = commit_obstacle(local_filesystem(), mount, existing);
  if (obstacle.empty()) {
    last_passed = key;
    return;
  }
  const std::string uri = bucket_uri(mount, real_path);
  std::string advice =
      "Choose a disk or a network filesystem. If this is a mounted bucket, give the bucket's URI, "
      "as in s3://bucket/runs.";
  if (use == StoreUse::kWritesToCache) {
    advice = "Set WAYPOST_CACHE_DIR to a directory on a local disk.";
  } else if (!uri.empty()) {
    advice = text(
        "Give the bucket's URI in place of the mount, or choose a disk. This directory is {}, "
        "unless only a part of the bucket is mounted.",
        uri);
  }
  const BucketProgram* program = program_of(mount);
  if (is_refused_by_name(program) && program->name != "mountpoint-s3") {
    advice += " To take that risk, set WAYPOST_TRUST_MOUNT=1.";
  }
  refuse("Waypost cannot write to {}. {} is mounted with {}, and {}. {}", directory, mount.point,
         program != nullptr ? std::string(program->name) : mount.type, obstacle, advice);
}

}  // namespace waypost
