#pragma once

#include <functional>
#include <string>

#include "base/clock.h"
#include "base/random.h"
#include "fs/filesystem.h"
#include "os/process_identity.h"

namespace waypost {

struct ClaimOptions {
  ProcessIdentity claimant = ProcessIdentity::current();
  double lease_seconds = 30;
  // This is called a few times a second while the claim waits for another owner. It may throw to
  // give up.
  std::function<void(const std::string& reason)> on_wait;
  // The owner will be done in moments, so others wait for it rather than give up.
  bool is_brief = false;
};

// Returns the epoch that a file of a journal belongs to, or 0 for another file.
std::size_t epoch_in_name(const std::string& name);
// Returns the highest epoch that has a claim or a segment, or 0.
std::size_t latest_epoch(FileSystem& fs, const std::string& directory);

// Returns false if the journal's last owner has released it or is provably dead.
bool may_be_owned(FileSystem& fs, const std::string& directory);

// The right to write one directory's journal, held for one epoch and released on destruction. It
// needs only exclusive create and rename: no file locks, and no agreement between clocks. The
// filesystem and the clock must outlive it. Any thread may call `check`, and only one may renew.
class Ownership {
 public:
  // Claims the next epoch. It takes over at once from an owner that has released its claim or is
  // provably dead, and waits out the lease of one that this machine cannot see. Throws kBusy if the
  // owner is alive, unless it is a brief one.
  Ownership(FileSystem& fs, Clock& clock, std::string directory, ClaimOptions options);
  ~Ownership();
  Ownership(const Ownership&) = delete;
  Ownership& operator=(const Ownership&) = delete;

  std::size_t epoch() const { return epoch_; }
  // Renews the lease when a third of it has passed, so call it more often than that.
  void renew_if_due();
  // Throws kBusy if a later epoch has been claimed.
  void check() const;
  // Call this after renaming the directory, so that the claim is released under the new name.
  void release_at(std::string directory) { directory_ = std::move(directory); }

 private:
  enum class ClaimState : std::uint8_t { kHeld, kReleased };

  std::string claim_path(std::size_t epoch) const;
  std::string claim_text(ClaimState state) const;
  void wait_until_vacant(std::size_t epoch) const;

  FileSystem& fs_;
  Clock& clock_;
  std::string directory_;
  ClaimOptions options_;
  std::uint64_t directory_inode_ = 0;
  std::size_t epoch_ = 0;
  std::size_t renewals_ = 0;
  // The nonce makes the text of every claim unique.
  std::uint32_t nonce_ = Random(fresh_entropy()).seed32();
  double renewed_at_ = 0;
};

}  // namespace waypost
