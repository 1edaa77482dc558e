#include "fs/retry_on_full_filesystem.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/retry.h"

namespace waypost {
namespace {

template <class Operation>
auto retry_on_full(const RetryOnFullFileSystem::Wait& wait, const Operation& operation) {
  return retry(operation, [&](const Error& error) {
    return (error.system_code() == ENOSPC || error.system_code() == EDQUOT) && wait(error);
  });
}

// A file that resumes a write from the byte at which the disk filled up.
class RetryOnFullFile final : public File {
 public:
  RetryOnFullFile(std::unique_ptr<File> inner, std::uint64_t size,
                  const RetryOnFullFileSystem::Wait& wait)
      : inner_(std::move(inner)), size_(size), wait_(wait) {}

  void append(std::string_view bytes) override {
    write({&bytes, 1}, [&] { inner_->append(bytes); });
  }
  void fill(std::span<const std::string_view> parts) override {
    write(parts, [&] { inner_->fill(parts); });
  }
  std::size_t read(std::uint64_t offset, std::span<char> into) override {
    return inner_->read(offset, into);
  }
  FileInfo info() override { return inner_->info(); }
  void start_sync() override { inner_->start_sync(); }
  void sync() override { inner_->sync(); }

 private:
  template <class FirstTry>
  void write(std::span<const std::string_view> parts, const FirstTry& first_try) {
    bool tried = false;
    retry_on_full(wait_, [&] {
      if (!std::exchange(tried, true)) return first_try();
      std::uint64_t done = std::max(size_, inner_->info().size) - size_;
      for (const std::string_view part : parts) {
        if (done < part.size()) inner_->append(part.substr(done));
        done -= std::min<std::uint64_t>(done, part.size());
      }
    });
    for (const std::string_view part : parts) size_ += part.size();
  }

  std::unique_ptr<File> inner_;
  std::uint64_t size_;
  const RetryOnFullFileSystem::Wait& wait_;
};

}  // namespace

std::unique_ptr<File> RetryOnFullFileSystem::create(const std::string& path) {
  std::unique_ptr<File> file = retry_on_full(wait_, [&] { return inner_.create(path); });
  return file ? std::make_unique<RetryOnFullFile>(std::move(file), 0, wait_) : nullptr;
}

std::unique_ptr<File> RetryOnFullFileSystem::open_to_append(const std::string& path) {
  std::unique_ptr<File> file = retry_on_full(wait_, [&] { return inner_.open_to_append(path); });
  const std::uint64_t size = file->info().size;
  return std::make_unique<RetryOnFullFile>(std::move(file), size, wait_);
}

bool RetryOnFullFileSystem::make_directory(const std::string& path) {
  return retry_on_full(wait_, [&] { return inner_.make_directory(path); });
}

void RetryOnFullFileSystem::copy_file(const std::string& from, const std::string& to,
                                      std::uint32_t mode) {
  retry_on_full(wait_, [&] { inner_.copy_file(from, to, mode); });
}

void RetryOnFullFileSystem::replace(const std::string& from, const std::string& to) {
  retry_on_full(wait_, [&] { inner_.replace(from, to); });
}

bool RetryOnFullFileSystem::rename(const std::string& from, const std::string& to) {
  return retry_on_full(wait_, [&] { return inner_.rename(from, to); });
}

}  // namespace waypost
