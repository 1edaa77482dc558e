#include "journal/inbox.h"

#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "fs/nfs.h"
#include "os/mounts.h"

namespace waypost {
namespace {

constexpr std::string_view kCommandSuffix = ".command";
constexpr std::string_view kAnswerSuffix = ".answer";
constexpr std::uint64_t kMaxCommandBytes = 32U << 20U;
constexpr std::uint64_t kMaxAnswerBytes = 1U << 30U;
constexpr double kAnswerPollSeconds = 0.01;
constexpr double kBucketPollSeconds = 0.25;
constexpr double kQuietWaitSeconds = 5;

// Interrupts a claim once another process has answered the command.
struct Answered {};

}  // namespace

std::string Inbox::file(const std::string& id, std::string_view suffix) const {
  return join_path(directory_, text("{}{}", id, suffix));
}

bool Inbox::has_commands() const {
  return std::ranges::any_of(
      fs_.list(directory_), [](const std::string& name) { return name.ends_with(kCommandSuffix); });
}

void Inbox::serve(const Apply& apply, const std::function<void()>& make_durable) const {
  for (const std::string& name : fs_.list(directory_)) {
    if (!name.ends_with(kCommandSuffix)) continue;
    const std::string id = name.substr(0, name.size() - kCommandSuffix.size());
    const std::string path = file(id, kCommandSuffix);
    Value reply;
    const std::optional<Error> refusal = error_of([&] {
      const std::optional<std::string> json = read_file(fs_, path, kMaxCommandBytes);
      if (json) reply.set("answer", apply(id, parse_json(*json)));
    });
    if (refusal) reply.set("refusal", refusal->what());
    if (refusal && refusal->kind() == ErrorKind::kStorage)
      reply.set("errno", refusal->system_code());
    if (reply.is_null()) continue;  // Its sender has taken it back.
    make_durable();
    replace_file(fs_, file(id, kAnswerSuffix), to_json(reply), Durability::kCached);
    fs_.remove(path);
  }
}

Value Inbox::send(const Value& command, const Sending& sending) const {
  Clock& clock = system_clock();
  // Names sort by age, so commands are applied in the order in which they were sent.
  const std::string id = text("{:.6f}-{:016x}", clock.wall(), fresh_entropy());
  const std::string sent = file(id, kCommandSuffix);
  const std::string answered = file(id, kAnswerSuffix);
  if (!sending.is_in_bucket) require_commit_support(parent_path(directory_));
  fs_.make_directory(directory_);
  replace_file(fs_, sent, to_json(command), Durability::kCached);

  const double since = clock.steady();
  DirectoryRefresher refresher(fs_, directory_);
  const auto while_claiming = [&](const std::string& reason) {
    if (!sending.is_in_bucket) refresher.poll(clock.steady() - since);
    if (exists(fs_, answered)) throw Answered();  // NOLINT(bugprone-std-exception-baseclass)
    sending.on_wait(clock.steady() - since > kQuietWaitSeconds ? reason : "");
  };
  try {
    while (!exists(fs_, answered)) {
      try {
        sending.serve_as_owner({.on_wait = while_claiming, .is_brief = true});
        if (!exists(fs_, answered)) fail(ErrorKind::kStorage, "The command {} has vanished.", sent);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kBusy) throw;
        while_claiming(
            text("The process that runs {} has not answered yet.", parent_path(directory_)));
        clock.sleep(sending.is_in_bucket ? kBucketPollSeconds : kAnswerPollSeconds);
      }
    }
  } catch (const Answered&) {  // NOLINT(bugprone-empty-catch): its owner is on another host.
  } catch (...) {
    fs_.remove(sent);
    throw;
  }
  Value reply = parse_json(read_file(fs_, answered, kMaxAnswerBytes).value_or(""));
  fs_.remove(answered);
  if (const Value& code = reply["errno"]; !code.is_null()) {
    throw Error(ErrorKind::kStorage, reply.at("refusal").string(),
                static_cast<int>(code.integer()));
  }
  if (!reply["refusal"].is_null()) throw Error(ErrorKind::kInvalid, reply["refusal"].string());
  return reply.take("answer");
}

}  // namespace waypost
