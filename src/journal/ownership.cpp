#include "journal/ownership.h"

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "journal/claim.h"

namespace waypost {
namespace {

constexpr double kPollSeconds = 0.05;
// A claim is unreadable only between its creation and its first write, or after a power cut.
constexpr double kUnreadableClaimSeconds = 2;
constexpr double kQuietBriefSeconds = 2;

}  // namespace

std::size_t epoch_in_name(const std::string& name) {
  const auto number = parse_integer(name.substr(0, name.find_first_of(".-")));
  return static_cast<std::size_t>(number.value_or(0));
}

std::size_t latest_epoch(FileSystem& fs, const std::string& directory) {
  // Segments count too, so that an epoch is not reused when its claim file has been lost.
  std::size_t latest = 0;
  for (const std::string& name : fs.list(directory)) latest = std::max(latest, epoch_in_name(name));
  return latest;
}

bool may_be_owned(FileSystem& fs, const std::string& directory) {
  return standing_claim(fs, directory).has_value();
}

Ownership::Ownership(FileSystem& fs, Clock& clock, std::string directory, ClaimOptions options)
    : fs_(fs), clock_(clock), directory_(std::move(directory)), options_(std::move(options)) {
  make_directories(fs_, directory_);
  directory_inode_ = fs_.stat(directory_, Links::kFollow).value_or(FileInfo()).inode;
  for (;;) {
    const std::size_t latest = latest_epoch(fs_, directory_);
    if (latest > 0) wait_until_vacant(latest);
    epoch_ = latest + 1;
    // The name may be free only because a compaction has removed that epoch since the listing.
    if (fs_.create_with(claim_path(epoch_), claim_text(ClaimState::kHeld)) &&
        latest_epoch(fs_, directory_) <= epoch_) {
      break;
    }
  }
  renewed_at_ = clock_.steady();
}

Ownership::~Ownership() {
  try {
    check();
    replace_file(fs_, claim_path(epoch_), claim_text(ClaimState::kReleased), Durability::kCached);
  } catch (...) {
    // The next owner then finds this process dead, or waits out the lease.
    return;
  }
}

void Ownership::renew_if_due() {
  if (clock_.steady() - renewed_at_ < options_.lease_seconds / 3) return;
  check();
  ++renewals_;
  renewed_at_ = clock_.steady();
  replace_file(fs_, claim_path(epoch_), claim_text(ClaimState::kHeld), Durability::kCached);
}

void Ownership::check() const {
  if (!exists(fs_, claim_path(epoch_ + 1)) && exists(fs_, claim_path(epoch_))) return;
  fail(ErrorKind::kBusy,
       "This process no longer owns {}: another process took it over, or it was moved or deleted. "
       "This process writes nothing more there.",
       parent_path(directory_));
}

std::string Ownership::claim_path(std::size_t epoch) const {
  return claim_path_in(directory_, epoch);
}

std::string Ownership::claim_text(ClaimState state) const {
  return to_json(Value::Map{{"owner", options_.claimant.to_value()},
                            {"directory_inode", directory_inode_},
                            {"lease_s", options_.lease_seconds},
                            {"renewals", renewals_},
                            {"time", std::floor(clock_.wall())},
                            {"nonce", nonce_},
                            {"brief", options_.is_brief},
                            {"released", state == ClaimState::kReleased}}) +
         "\n";
}

void Ownership::wait_until_vacant(std::size_t epoch) const {
  double since = clock_.steady();
  std::string first_seen;
  for (;; clock_.sleep(kPollSeconds)) {
    const std::optional<std::string> json = read_file(fs_, claim_path(epoch), kMaxClaimBytes);
    if (!json) return;
    const std::optional<Claim> claim = parse_claim(*json);
    const double waited = clock_.steady() - since;
    if (!claim) {
      if (waited >= kUnreadableClaimSeconds) return;
      continue;
    }
    const Liveness liveness = claim->owner.liveness(options_.claimant);
    if (claim->released || liveness == Liveness::kDead) return;
    // A copy of a live experiment names an owner that is writing somewhere else.
    if (liveness == Liveness::kAlive && claim->directory_inode != directory_inode_) return;
    if (first_seen.empty()) first_seen = *json;
    const std::string owner = text("process {} on {}", claim->owner.pid, claim->owner.host);
    const bool was_renewed = *json != first_seen;
    const bool is_alive = liveness == Liveness::kAlive || was_renewed;
    if (is_alive && !claim->is_brief) {
      fail(ErrorKind::kBusy, "{} is in use by {}. Wait for it, stop it, or choose another name.",
           parent_path(directory_), owner);
    }
    if (is_alive) {
      if (waited >= kQuietBriefSeconds && options_.on_wait) {
        options_.on_wait(
            text("Waiting for {} to finish its command on {}.", owner, parent_path(directory_)));
      }
      // If the owner is on another host and dies, its lease runs from the last renewal.
      if (was_renewed) since = clock_.steady();
      first_seen = *json;
      continue;
    }
    if (waited >= claim->lease_seconds) return;
    if (options_.on_wait) {
      options_.on_wait(text("{} was last owned by {}. Waiting up to {:.0f} s for its lease to end.",
                            parent_path(directory_), owner, claim->lease_seconds));
    }
  }
}

}  // namespace waypost
