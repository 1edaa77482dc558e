#include "manager/commands.h"

#include "base/json.h"
#include "fs/files.h"
#include "journal/inbox.h"
#include "manager/store_maintenance.h"

namespace waypost {
namespace {

// The user's own files may share the root, so the name is hidden.
constexpr std::string_view kStoreInboxName = ".waypost-inbox";
constexpr std::chrono::milliseconds kInboxPeriod(200);
constexpr std::chrono::milliseconds kBucketInboxPeriod(2000);

Inbox inbox_of(ManagedStore& store) {
  return {store.records(), join_path(store.root(), kStoreInboxName)};
}

// The effects are durable once it returns. Applying a command twice does no harm.
Value apply_store_command(ManagedStore& store, const Value& command) {
  const std::string& verb = command.at("verb").string();
  if (verb == "gc") {
    const Value& given = command["checkpoints"];
    const ManagerPolicy rules(given.is_null() ? store.settings() : given);
    return describe_entry_disposals(rules, StoreMaintenance(store).collect(rules))
        .take("checkpoints");
  }
  if (verb != "pin" && verb != "unpin") {
    refuse("A CheckpointManager has no command {}.", preview(verb));
  }
  store.set_pinned(command.at("checkpoint").string(), verb == "pin");
  if (verb == "unpin") store.tidy();
  return command.at("checkpoint");
}

void serve_store_inbox(ManagedStore& store) {
  const Inbox inbox = inbox_of(store);
  if (!inbox.has_commands()) return;
  // A process that has been replaced leaves the commands to the new owner.
  store.check_owned();
  const auto apply = [&](const std::string& /*id*/, const Value& command) {
    return apply_store_command(store, command);
  };
  inbox.serve(apply, [] {});
}

}  // namespace

void CommandServer::start() {
  const std::scoped_lock lock(mutex_);
  if (thread_) return;
  // After a failure the command stays in the inbox, and its sender says that it is waiting.
  thread_.emplace(store_.is_in_bucket() ? kBucketInboxPeriod : kInboxPeriod,
                  [this] { error_of([this] { serve_store_inbox(store_); }); });
}

void CommandServer::stop() {
  const std::scoped_lock lock(mutex_);
  thread_.reset();
}

Value send_store_command(FileSystem& fs, const std::string& root, ManagedStore::Options options,
                         const Value& command, const ManagedStore::OnWait& on_wait) {
  options.settings = {};
  options.is_brief = true;
  ManagedStore store(fs, system_clock(), root, std::move(options));
  const auto serve = [&](const ClaimOptions& claim) {
    store.claim(claim.on_wait);
    serve_store_inbox(store);
    store.release();
    for (const std::string& notice : store.take_notices()) on_wait(notice);
  };
  return inbox_of(store).send(
      command, {.is_in_bucket = store.is_in_bucket(), .serve_as_owner = serve, .on_wait = on_wait});
}

}  // namespace waypost
