#pragma once

#include <memory>
#include <string>

#include "base/threads.h"
#include "fs/filesystem.h"

// Leases are readers' claims on checkpoints, kept as files that any process or host can see. See
// docs/formats.md.
namespace waypost {

// Keeps a checkpoint from being deleted for as long as the lease exists. It has no effect outside a
// store, or for a reader that may not write there; a load that races with a deletion then fails its
// checks. It owns its file and a thread that renews it, and the filesystem must outlive it. Any
// thread may destroy it.
class Lease {
 public:
  enum class Kind : std::uint8_t {
    kReading,
    // This kind covers the time between choosing a checkpoint and loading it. It is not renewed. It
    // does not restrain its own process, which would otherwise keep all that it ever chose.
    kChosen,
  };

  Lease(FileSystem& fs, const std::string& directory, Kind kind = Kind::kReading);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

 private:
  FileSystem& fs_;
  std::string path_;  // It is empty if the lease has no effect.
  int pid_;
  std::unique_ptr<PeriodicThread> renewal_;
};

// Announces a deletion for as long as it exists. A reader writes its lease and then looks for a
// notice, and a deleter writes its notice and then looks for leases, so at least one sees the
// other. It owns its file, and the filesystem must outlive it. It is not thread-safe.
class DeletionNotice {
 public:
  DeletionNotice(FileSystem& fs, const std::string& root, const std::string& directory);
  ~DeletionNotice();
  DeletionNotice(const DeletionNotice&) = delete;
  DeletionNotice& operator=(const DeletionNotice&) = delete;

  // Returns whether a reader holds the checkpoint, and removes the leases that have ended.
  bool is_leased() const;

 private:
  FileSystem& fs_;
  std::string stem_;
};

// Creates the directory of leases, and clears what ended processes left there. Only the store's
// owner may call it.
void sweep_leases(FileSystem& fs, const std::string& root);

}  // namespace waypost
