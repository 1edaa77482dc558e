#include "fs/nfs.h"

#include <algorithm>

#include "base/clock.h"
#include "base/fail.h"
#include "base/paths.h"

namespace waypost {
namespace {

// Returns whether this thread has just checked the whole way to that directory, and is looking
// into it again. A wait for a name then costs the server one request a look.
bool is_polling(CachingFileSystem& fs, const std::string& directory) {
  constexpr double kTrustSeconds = 1;
  thread_local std::pair<const void*, std::size_t> latest;
  thread_local double checked_at = 0;
  const std::pair<const void*, std::size_t> place(&fs, std::hash<std::string>()(directory));
  const double now = steady_now();
  if (place == latest && now - checked_at < kTrustSeconds) {
    return fs.stat(directory, Links::kFollow).has_value();
  }
  latest = place;
  checked_at = now;
  return false;
}

}  // namespace

// The outermost goes first, because the path of each directory is looked up in those above it.
void RevalidatingFileSystem::revalidate_parents(const std::string& path) {
  const std::string parent = parent_path(path);
  if (parent == path) return;
  revalidate_parents(parent);
  inner_.revalidate(parent);
}

bool RevalidatingFileSystem::is_at(const std::string& path, const std::optional<FileInfo>& file) {
  const std::optional<FileInfo> found = file ? stat(path, Links::kKeep) : std::nullopt;
  return found && found->same_file(*file);
}

// Either error may only mean that the cache is wrong about a directory on the way.
template <class Operation>
auto RevalidatingFileSystem::retrying(const std::string& path, const Operation& operation) {
  int tries_left = 4;
  return retry(operation, [&](const Error& error) {
    const int code = error.system_code();
    if ((code != ESTALE && code != ENOENT) || --tries_left == 0 || !inner_.is_cached(path)) {
      return false;
    }
    revalidate_parents(path);
    return true;
  });
}

std::unique_ptr<File> RevalidatingFileSystem::create(const std::string& path) {
  return retrying(path, [&] { return inner_.create(path); });
}

std::unique_ptr<File> RevalidatingFileSystem::open_to_append(const std::string& path) {
  return retrying(path, [&] { return inner_.open_to_append(path); });
}

// The client asks the server about a file that it opens, but not about one that it thinks absent.
std::unique_ptr<File> RevalidatingFileSystem::open(const std::string& path) {
  return retrying(path, [&] {
    std::unique_ptr<File> file = inner_.open(path);
    if (file || !inner_.is_cached(path)) return file;
    if (!is_polling(inner_, parent_path(path))) revalidate_parents(parent_path(path));
    inner_.revalidate(parent_path(path));
    return inner_.open(path);
  });
}

std::optional<FileInfo> RevalidatingFileSystem::stat(const std::string& path, Links links) {
  if (!inner_.is_cached(path)) return inner_.stat(path, links);
  return retrying(path, [&] {
    const std::string parent = parent_path(path);
    const bool is_known = inner_.stat(path, links).has_value();
    if (!is_known && !is_polling(inner_, parent)) revalidate_parents(parent);
    inner_.revalidate(parent);
    if (is_known) inner_.revalidate(path);
    return inner_.stat(path, links);
  });
}

std::vector<std::string> RevalidatingFileSystem::list(const std::string& directory) {
  if (!inner_.is_cached(directory)) return inner_.list(directory);
  revalidate_parents(directory);
  inner_.revalidate(directory);
  return retrying(directory, [&] { return inner_.list(directory); });
}

bool RevalidatingFileSystem::make_directory(const std::string& path) {
  return retrying(path, [&] { return inner_.make_directory(path); });
}

void RevalidatingFileSystem::copy_file(const std::string& from, const std::string& to,
                                       std::uint32_t mode) {
  retrying(to, [&] { inner_.copy_file(from, to, mode); });
}

// If the reply to a link is lost, the request is sent again and finds the name taken.
bool RevalidatingFileSystem::link(const std::string& from, const std::string& to) {
  bool is_linked = inner_.link(from, to);
  if (is_linked || !inner_.is_cached(to)) return is_linked;
  error_of([&] { is_linked = is_at(to, stat(from, Links::kKeep)) || inner_.link(from, to); });
  return is_linked;
}

// If the reply to a rename is lost, the request is sent again and finds nothing to rename.
template <class Rename>
bool RevalidatingFileSystem::rename_once(const std::string& from, const std::string& to,
                                         const Rename& rename) {
  const std::optional<FileInfo> source = stat(from, Links::kKeep);
  return retrying(to, [&] {
    try {
      return rename();
    } catch (const Error& error) {
      if (error.system_code() != ENOENT || !is_at(to, source)) throw;
      return true;
    }
  });
}

void RevalidatingFileSystem::replace(const std::string& from, const std::string& to) {
  if (!inner_.is_cached(to)) {
    inner_.replace(from, to);
    return;
  }
  // Other hosts would otherwise find the file empty while its writer has it open. A full disk too
  // shows only now, and must not cost the file that is replaced.
  if (stat(from, Links::kKeep).value_or(FileInfo()).kind == FileKind::kFile) {
    if (const std::unique_ptr<File> file = open(from)) file->sync();
  }
  rename_once(from, to, [&] {
    inner_.replace(from, to);
    return true;
  });
}

// NFS has no rename that refuses to replace, so the client's idea of `to` decides.
bool RevalidatingFileSystem::rename(const std::string& from, const std::string& to) {
  if (!inner_.is_cached(to)) return inner_.rename(from, to);
  return !stat(to, Links::kKeep) && rename_once(from, to, [&] { return inner_.rename(from, to); });
}

void RevalidatingFileSystem::remove(const std::string& path) {
  if (inner_.is_cached(path)) inner_.revalidate(parent_path(path));
  retrying(path, [&] { inner_.remove(path); });
}

void RevalidatingFileSystem::sync_directory(const std::string& path) {
  retrying(path, [&] { inner_.sync_directory(path); });
}

bool is_silly_renamed(std::string_view name) {
  constexpr std::string_view kPrefix = ".nfs";
  constexpr std::size_t kFewestDigits = 16;
  return name.starts_with(kPrefix) && name.size() >= kPrefix.size() + kFewestDigits &&
         name.find_first_not_of("0123456789abcdef", kPrefix.size()) == std::string_view::npos;
}

// The period grows with the wait, since every rank of a large job may be waiting on one directory.
void DirectoryRefresher::poll(double seconds_waited) {
  constexpr double kShortestPeriodSeconds = 0.25;
  if (seconds_waited - refreshed_at_ < std::max(kShortestPeriodSeconds, seconds_waited / 4)) return;
  refreshed_at_ = seconds_waited;
  fs_.touch(directory_);
  fs_.list(directory_);
}

}  // namespace waypost
