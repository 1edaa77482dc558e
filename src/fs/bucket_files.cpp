#include "fs/bucket_files.h"

#include <algorithm>
#include <cerrno>

#include "fs/files.h"
#include "fs/log_pieces.h"

namespace waypost {
namespace {

// A reader needs a request for each piece, and a merge sends the whole file again.
constexpr std::size_t kPiecesPerMerge = 64;

}  // namespace

struct BucketFiles::Contents {
  std::mutex mutex;
  std::string bytes;
};

class BucketFiles::Handle final : public File {
 public:
  // Without a `path`, syncing does nothing.
  Handle(Bucket& bucket, std::string path, std::shared_ptr<Contents> contents)
      : bucket_(bucket), path_(std::move(path)), contents_(std::move(contents)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  ~Handle() override {
    // A full log is closed in mid-run, when there is no time to wait for a turn to rewrite it.
    if (pieces_.empty() || has_failed_ || !may_merge_ || (is_full(synced_) && !is_writable()))
      return;
    try {
      merge(synced_);
    } catch (...) {
      return;  // Readers join the pieces.
    }
  }

  void append(std::string_view bytes) override {
    const std::scoped_lock lock(contents_->mutex);
    contents_->bytes += bytes;
  }

  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    const std::scoped_lock lock(contents_->mutex);
    const std::string& bytes = contents_->bytes;
    return offset < bytes.size() ? bytes.copy(into.data(), into.size(), offset) : 0;
  }

  FileInfo info() override {
    const std::scoped_lock lock(contents_->mutex);
    return {FileKind::kFile, contents_->bytes.size()};
  }

  void sync() override {
    if (path_.empty()) return;
    const std::uint64_t size = info().size;
    if (synced_ > 0 && size == synced_) return;
    has_failed_ = true;
    const bool is_merge_due = pieces_.size() >= kPiecesPerMerge || is_full(size);
    if (synced_ == 0 || (is_merge_due && may_merge_ && is_writable())) {
      merge(size);
    } else {
      bucket_.put(pieces_.emplace_back(piece_path(path_, synced_)), bytes_between(synced_, size));
    }
    synced_ = size;
    has_failed_ = false;
  }

 private:
  static bool is_full(std::uint64_t size) { return size >= kLogFileBytes; }
  bool is_writable() const { return bucket_.seconds_until_writable(path_) <= 0; }

  std::string bytes_between(std::uint64_t begin, std::uint64_t end) const {
    const std::scoped_lock lock(contents_->mutex);
    return contents_->bytes.substr(begin, end - begin);
  }

  void merge(std::uint64_t size) {
    const bool was_certain = std::exchange(may_merge_, false);  // The write may throw.
    may_merge_ = bucket_.put(path_, bytes_between(0, size)) && was_certain;
    // Readers pass over a piece that the log holds already, so one that stays does no harm.
    error_of([this] { bucket_.remove(std::exchange(pieces_, {})); });
  }

  Bucket& bucket_;
  std::string path_;
  std::shared_ptr<Contents> contents_;
  std::uint64_t synced_ = 0;
  std::vector<std::string> pieces_;
  bool has_failed_ = false;
  // A write that was cut off may arrive late, and would undo a later merge.
  bool may_merge_ = true;
};

std::unique_ptr<File> BucketFiles::open(const std::string& path) {
  std::optional<std::string> bytes = bucket_.get(path);
  if (!bytes) return nullptr;
  auto contents = std::make_shared<Contents>();
  contents->bytes = std::move(*bytes);
  return std::make_unique<Handle>(bucket_, "", std::move(contents));
}

std::unique_ptr<File> BucketFiles::create(const std::string& path) {
  auto contents = std::make_shared<Contents>();
  if (!path.ends_with(kTransientSuffix)) return std::make_unique<Handle>(bucket_, path, contents);
  const std::scoped_lock lock(mutex_);
  return std::make_unique<Handle>(bucket_, "", temporaries_[path] = contents);
}

std::optional<FileInfo> BucketFiles::stat(const std::string& path, Links /*links*/) {
  if (base_name(path).find('.') == std::string::npos) return FileInfo{FileKind::kDirectory};
  const std::unique_ptr<File> file = open(path);
  return file ? std::optional(file->info()) : std::nullopt;
}

std::vector<std::string> BucketFiles::list(const std::string& directory) {
  std::vector<std::string> names;
  for (const Bucket::Entry& entry : bucket_.list(directory)) {
    names.push_back(entry.key.substr(0, entry.key.find('/')));
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

std::shared_ptr<BucketFiles::Contents> BucketFiles::take_temporary(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto node = temporaries_.extract(path);
  return node ? node.mapped() : nullptr;
}

void BucketFiles::replace(const std::string& from, const std::string& to) {
  const std::shared_ptr<Contents> temporary = take_temporary(from);
  if (!temporary) fail_storage("rename", bucket_.url_of(from), ENOTSUP);
  bucket_.put(to, temporary->bytes);
}

void BucketFiles::remove(const std::string& path) {
  if (path.ends_with(kTransientSuffix)) {
    take_temporary(path);
  } else {
    bucket_.remove({path});
  }
}

std::unique_ptr<File> BucketFiles::open_to_append(const std::string& path) {
  fail_storage("append to", bucket_.url_of(path), ENOTSUP);
}

void BucketFiles::copy_file(const std::string& from, const std::string& /*to*/,
                            std::uint32_t /*mode*/) {
  fail_storage("copy", bucket_.url_of(from), ENOTSUP);
}

bool BucketFiles::rename(const std::string& from, const std::string& /*to*/) {
  fail_storage("rename", bucket_.url_of(from), ENOTSUP);
}

}  // namespace waypost
