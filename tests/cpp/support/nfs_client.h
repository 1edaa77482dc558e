#pragma once

#include "base/clock.h"
#include "fs/nfs.h"
#include "support/memory_filesystem.h"

namespace waypost {

// What the clients of one export share.
struct NfsServer {
  explicit NfsServer(Clock& time) : clock(time) {}

  Clock& clock;
  MemoryFileSystem disk;
  // With this, two changes at one time of the clock give a directory the same timestamp.
  bool has_coarse_timestamps = false;
  std::map<std::uint64_t, double> timestamps;  // Of the directories, by inode.
  std::recursive_mutex mutex;                  // It guards the clients too.
};

// One host's view of an NfsServer, which behaves as Linux's client does with the default options:
//
// - A name, present or absent, is trusted until its directory is seen to have changed.
// - Attributes are trusted for kAttributeSeconds, except that an open fetches them.
// - Writes reach the server at a sync or a close.
// - A file that another host has deleted fails with ESTALE.
// - A file that is deleted while it is open here is renamed to .nfsXXXX until it is closed.
//
// The server must outlive it, and it must outlive its files. It is thread-safe.
class NfsClient final : public CachingFileSystem {
 public:
  static constexpr double kAttributeSeconds = 60;

  explicit NfsClient(NfsServer& server) : server_(server), disk_(server.disk) {}

  // The server carries out each rename, link and mkdir, and the client gets the answer to a repeat.
  bool loses_replies = false;
  // This runs once, between the opening of the next file whose path ends so and its first use.
  std::pair<std::string, std::function<void()>> after_open;
  std::size_t revalidations = 0;

  bool is_cached(const std::string& /*path*/) override { return true; }
  void revalidate(const std::string& path) override;

  std::unique_ptr<File> create(const std::string& path) override;
  std::unique_ptr<File> open_to_append(const std::string& path) override;
  std::unique_ptr<File> open(const std::string& path) override;
  std::optional<FileInfo> stat(const std::string& path, Links links) override;
  std::vector<std::string> list(const std::string& directory) override;
  bool make_directory(const std::string& path) override;
  void copy_file(const std::string& from, const std::string& to, std::uint32_t mode) override;
  void set_mode(const std::string& path, std::uint32_t mode) override;
  bool link(const std::string& from, const std::string& to) override;
  void touch(const std::string& path) override;
  void replace(const std::string& from, const std::string& to) override;
  bool rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;

 private:
  class Handle;
  using Inode = std::uint64_t;
  enum class Fetch : std::uint8_t { kIfExpired, kAlways };

  struct Cached {
    FileInfo info;
    double timestamp = 0;
    std::optional<double> fetched_at;
    std::map<std::string, std::optional<Inode>> names;
    std::optional<std::vector<std::string>> listing;
    std::string unwritten;
    std::size_t opens = 0;
  };

  // A name in a directory, with its path as the server has it.
  struct Entry {
    Inode directory = 0;
    std::string name;
    std::string path;
  };

  bool fetch_attributes(Inode inode, Fetch fetch);
  std::optional<Inode> look_up(Inode directory, const std::string& name);
  std::optional<Inode> resolve(const std::string& path, Fetch fetch);
  std::string path_on_server(Inode inode, const std::string& shown);
  Entry entry_of(const std::string& path);
  void note_change(Inode directory);
  void note_change(const Entry& entry);
  void write_back(Inode inode, const std::string& shown);

  NfsServer& server_;
  MemoryFileSystem& disk_;
  std::map<Inode, Cached> cache_;
};

}  // namespace waypost
