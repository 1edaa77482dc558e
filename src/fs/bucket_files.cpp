#include "fs/bucket_files.h"

#include <algorithm>
#include <cerrno>

#include "fs/files.h"

namespace waypost {

struct BucketFiles::Contents {
  std::mutex mutex;
  std::string bytes;
};

class BucketFiles::Handle final : public File {
 public:
  // Without a `path`, syncing does nothing.
  Handle(Bucket& bucket, std::string path, std::shared_ptr<Contents> contents)
      : bucket_(bucket), path_(std::move(path)), contents_(std::move(contents)) {}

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
    std::unique_lock lock(contents_->mutex);
    const std::string bytes = contents_->bytes;
    lock.unlock();
    bucket_.put(path_, bytes);
  }

 private:
  Bucket& bucket_;
  std::string path_;
  std::shared_ptr<Contents> contents_;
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
