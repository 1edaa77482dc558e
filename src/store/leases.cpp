#include "store/leases.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/fail.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/random.h"
#include "fs/files.h"
#include "os/process_identity.h"
#include "store/layout.h"

namespace waypost {
namespace {

constexpr std::string_view kLeaseSuffix = ".lease";
constexpr std::string_view kNoticeSuffix = ".deleting";
constexpr std::int64_t kExpiryNs = 120'000'000'000;
constexpr std::chrono::seconds kRenewalPeriod(30);
constexpr std::uint64_t kMaxLeaseBytes = 1U << 16U;
// A notice that lasts longer was left by a process that died.
constexpr double kNoticeSeconds = 2;

// Returns the prefix of the paths of a checkpoint's leases and deletion notice.
std::string stem_of(const std::string& root, std::string_view directory) {
  directory.remove_prefix(join_path(root, "x").size() - 1);
  return join_path(join_path(root, kLeasesName), hash_bytes(directory).hex());
}

// `now_ns` comes from the filesystem's clock, so hosts need not agree on the time.
bool is_held(FileSystem& fs, const std::string& path, std::optional<std::int64_t> now_ns) {
  const std::optional<FileInfo> info = fs.stat(path, Links::kKeep);
  if (!info) return false;
  const bool fresh = !now_ns || *now_ns - info->mtime_ns < kExpiryNs;
  const std::string json = read_file(fs, path, kMaxLeaseBytes).value_or("");
  bool held = fresh;
  // A lease that cannot be parsed is still being written, so only its age counts.
  error_of([&] {
    const Value lease = parse_json(json);
    const ProcessIdentity reader = ProcessIdentity::from_value(lease.at("reader"));
    const ProcessIdentity self = ProcessIdentity::current();
    const Liveness liveness = reader.liveness(self);
    if (liveness == Liveness::kDead) held = false;
    if (liveness != Liveness::kAlive) return;
    held = lease["reading"].is_true() || (fresh && reader.pid != self.pid);
  });
  return held;
}

}  // namespace

Lease::Lease(FileSystem& fs, const std::string& directory, Kind kind) : fs_(fs), pid_(::getpid()) {
  std::string stem;
  error_of([&] {
    const std::optional<std::string> root = find_store_root(fs_, directory);
    if (!root) return;
    stem = stem_of(*root, directory);
    const std::string path = text("{}.{:016x}{}", stem, fresh_entropy(), kLeaseSuffix);
    const std::unique_ptr<File> file = create_new(fs_, path);
    path_ = path;
    file->append(to_json(Value::Map{{"reader", ProcessIdentity::current().to_value()},
                                    {"reading", kind == Kind::kReading}}));
  });
  if (path_.empty()) return;
  Clock& clock = system_clock();
  const double deadline = clock.steady() + kNoticeSeconds;
  error_of([&] {
    while (exists(fs_, text("{}{}", stem, kNoticeSuffix)) && clock.steady() < deadline) {
      clock.sleep(0.001);
    }
  });
  if (kind != Kind::kReading) return;
  renewal_ = std::make_unique<PeriodicThread>(kRenewalPeriod, [this] { fs_.touch(path_); });
}

Lease::~Lease() {
  if (::getpid() != pid_) {
    // A forked child has no renewal thread to join, and the lease belongs to its parent.
    [[maybe_unused]] const PeriodicThread* abandoned = renewal_.release();
    return;
  }
  renewal_.reset();
  if (!path_.empty()) error_of([this] { fs_.remove(path_); });
}

DeletionNotice::DeletionNotice(FileSystem& fs, const std::string& root,
                               const std::string& directory)
    : fs_(fs), stem_(stem_of(root, directory)) {
  // On a full disk, the deletion has to go ahead without a notice.
  error_of([this] { fs_.create(text("{}{}", stem_, kNoticeSuffix)); });
}

DeletionNotice::~DeletionNotice() {
  error_of([this] { fs_.remove(text("{}{}", stem_, kNoticeSuffix)); });
}

bool DeletionNotice::is_leased() const {
  const std::string area = parent_path(stem_);
  bool leased = false;
  for (const std::string& name : fs_.list(area)) {
    const std::string path = join_path(area, name);
    if (!path.starts_with(stem_) || !path.ends_with(kLeaseSuffix)) continue;
    const std::optional<FileInfo> notice =
        fs_.stat(text("{}{}", stem_, kNoticeSuffix), Links::kKeep);
    if (is_held(fs_, path, notice ? std::optional(notice->mtime_ns) : std::nullopt)) {
      leased = true;
    } else {
      fs_.remove(path);
    }
  }
  return leased;
}

void sweep_leases(FileSystem& fs, const std::string& root) {
  const std::string area = join_path(root, kLeasesName);
  fs.make_directory(area);
  for (const std::string& name : fs.list(area)) {
    const std::string path = join_path(area, name);
    if (name.ends_with(kNoticeSuffix) ||
        (name.ends_with(kLeaseSuffix) && !is_held(fs, path, std::nullopt))) {
      fs.remove(path);
    }
  }
}

}  // namespace waypost
