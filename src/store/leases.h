#pragma once

#include <memory>
#include <string>

#include "base/threads.h"
#include "fs/filesystem.h"

// Readers' claims on checkpoints, as files that any process or host can see. See docs/formats.md.
namespace waypost {

// Keeps a checkpoint from being deleted while it lives. It has no effect outside a store, or for
// a reader who may not write there; a load that is overtaken then fails its checks.
class Lease {
 public:
  enum class Kind : std::uint8_t {
    kReading,
    // Covers the moment between choosing a checkpoint and loading it. It is not renewed, and it
    // does not bind its own process, which would otherwise keep whatever it once looked at.
    kChosen,
  };

  Lease(FileSystem& fs, const std::string& directory, Kind kind = Kind::kReading);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

 private:
  FileSystem& fs_;
  std::string path_;  // Empty if it has no effect.
  int pid_;
  std::unique_ptr<PeriodicThread> renewal_;
};

// Announces a deletion for as long as it lives. A reader writes its lease and then looks for this;
// a deleter writes this and then looks for leases. So at least one of them sees the other.
class DeletionNotice {
 public:
  DeletionNotice(FileSystem& fs, const std::string& root, const std::string& directory);
  ~DeletionNotice();
  DeletionNotice(const DeletionNotice&) = delete;
  DeletionNotice& operator=(const DeletionNotice&) = delete;

  // Removes the leases that have ended.
  bool is_leased() const;

 private:
  FileSystem& fs_;
  std::string stem_;
};

// Makes the place for leases, and clears what ended processes left there. For the store's owner.
void sweep_leases(FileSystem& fs, const std::string& root);

}  // namespace waypost
