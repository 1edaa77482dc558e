#include "run/bucket_keeper.h"

#include "base/files.h"
#include "base/threads.h"
#include "store/layout.h"
#include "store/manifest.h"

namespace waypost {
namespace {

constexpr std::chrono::seconds kPollPeriod(1);
constexpr std::size_t kTransferThreads = 8;

// "trials/<name>/checkpoint_000007", if the path is inside one.
std::optional<std::string> checkpoint_above(const std::string& relative) {
  const std::vector<std::string_view> parts = split(relative, '/');
  if (parts.size() < 4 || parts[0] != kTrialsName || !checkpoint_id(parts[2])) return std::nullopt;
  return text("{}/{}/{}", parts[0], parts[1], parts[2]);
}

bool is_the_engines(const std::string& relative) {
  const std::string_view top = split(relative, '/').front();
  return top == kJournalName || top == kInboxName || top == kIdentityName ||
         top.starts_with(".waypost");
}

// Links and special files are left out, as is what vanishes meanwhile.
void find_files(FileSystem& fs, const std::string& root, const std::string& directory,
                std::map<std::string, FileInfo>& found) {
  for (const std::string& name : fs.list(directory)) {
    const std::string path = join_path(directory, name);
    const std::string relative = path.substr(root.size() + 1);
    const std::optional<FileInfo> info = fs.stat(path, Links::kKeep);
    if (!info || is_the_engines(relative) || checkpoint_above(relative + "/file")) continue;
    if (info->kind == FileKind::kDirectory) find_files(fs, root, path, found);
    if (info->kind == FileKind::kFile) found[path] = *info;
  }
}

}  // namespace

std::set<std::string> BucketKeeper::pull() {
  FileSystem& fs = directory_.fs();
  const std::string& root = directory_.path();
  std::set<std::string> checkpoints;
  std::vector<std::string> wanted;
  for (const Bucket::Entry& object : directory_.bucket()->list(root)) {
    const std::string path = join_path(root, object.key);
    if (const std::optional<std::string> checkpoint = checkpoint_above(object.key)) {
      checkpoints.insert(join_path(root, *checkpoint));
    } else if (!is_the_engines(object.key)) {
      // A longer one here was written after the last sending.
      const std::optional<FileInfo> own = fs.stat(path, Links::kKeep);
      if (!own || own->size < object.size) wanted.push_back(path);
      sent_[path] = {object.size, own ? own->mtime_ns : 0};
    }
  }
  for (const std::string& path : wanted) make_directories(fs, parent_path(path));
  parallel_for(wanted.size(), kTransferThreads,
               [&](std::size_t i) { directory_.bucket()->download(wanted[i], wanted[i]); });
  for (const std::string& path : wanted) {
    sent_[path].second = fs.stat(path, Links::kKeep).value_or(FileInfo()).mtime_ns;
  }
  return checkpoints;
}

void BucketKeeper::start() {
  due_.insert(directory_.path());
  thread_ = background_thread([this] { keep(); });
}

void BucketKeeper::note(const ExperimentState& state, const Fact& fact) {
  std::visit(
      [&]<class F>(const F& any) {
        if constexpr (std::is_same_v<F, fact::Committed> || std::is_same_v<F, fact::Finished> ||
                      std::is_same_v<F, fact::Failed>) {
          const std::scoped_lock lock(mutex_);
          due_.insert(directory_.trial_path(state.trial(any.trial).directory));
        }
      },
      fact);
}

void BucketKeeper::keep() {
  double all_sent_at = system_clock().steady();
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kPollPeriod, [this] { return stopping_; })) {
    std::set<std::string> due = std::exchange(due_, {});
    lock.unlock();
    if (const double now = system_clock().steady(); now - all_sent_at >= period_s_) {
      due = {directory_.path()};
      all_sent_at = now;
    }
    error_of([this] {
      if (!directory_.records().list(directory_.inbox_path()).empty()) has_commands_ = true;
    });
    for (const std::string& each : due) push_or_complain(each);
    lock.lock();
  }
}

void BucketKeeper::push(const std::string& directory) {
  FileSystem& fs = directory_.fs();
  std::map<std::string, FileInfo> found;
  find_files(fs, directory_.path(), directory, found);
  std::vector<std::string> changed;
  for (const auto& [path, info] : found) {
    const auto sent = sent_.find(path);
    if (sent == sent_.end() || sent->second != std::pair(info.size, info.mtime_ns))
      changed.push_back(path);
  }
  parallel_for(changed.size(), kTransferThreads, [&](std::size_t i) {
    const std::optional<Error> error = error_of([&] { directory_.bucket()->upload(changed[i]); });
    if (error && exists(fs, changed[i])) throw Error(*error);
  });
  for (const std::string& path : changed) sent_[path] = {found[path].size, found[path].mtime_ns};

  // Only our own are deleted there for having gone here: TensorBoard would read both versions.
  std::vector<std::string> gone;
  const std::string prefix = directory + "/";
  for (auto each = sent_.lower_bound(prefix);
       each != sent_.end() && each->first.starts_with(prefix); ++each) {
    if (each->first.ends_with(kPassingSuffix) && !found.contains(each->first))
      gone.push_back(each->first);
  }
  directory_.bucket()->remove(gone);
  for (const std::string& path : gone) sent_.erase(path);
}

void BucketKeeper::push_or_complain(const std::string& directory) {
  if (const std::optional<Error> error = error_of([&] { push(directory); })) {
    console_.notice(text("Some logs or other files are only in {}. {}", directory, error->what()));
  }
}

void BucketKeeper::stop_thread() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void BucketKeeper::finish() {
  stop_thread();
  push_or_complain(directory_.path());
}

}  // namespace waypost
