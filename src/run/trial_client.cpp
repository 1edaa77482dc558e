#include "run/trial_client.h"

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "base/json.h"
#include "store/snapshot.h"

namespace waypost {
namespace {

// An answer takes a few microseconds; going to sleep and being woken takes many more.
constexpr double kSpinSeconds = 100e-6;
constexpr std::size_t kMappedBuffers = 6;

TrialClient::Answer to_answer(const Value& message) {
  return {message.at("op") == "stop", message["save"].is_true()};
}

}  // namespace

TrialClient::TrialClient(Descriptor socket) : channel_(std::move(socket), SIZE_MAX) {
  channel_.send(Value::Map{{"op", "ready"}, {"protocol", kProtocolVersion}, {"pid", ::getpid()}});
}

std::optional<Value> TrialClient::next_trial() {
  std::optional<Value> start = channel_.receive(experiment_.empty() ? 0 : kSpinSeconds);
  if (!start) return std::nullopt;
  experiment_ = start->at("experiment").string();
  trial_directory_ = start->at("directory").string();
  threads_ = start->at("threads").count();
  return start;
}

void TrialClient::make_directory() const { local_filesystem().make_directory(trial_directory_); }

Value TrialClient::ask(const Value& request) {
  std::string line = to_json(request);
  if (line.size() > kMaxMessageBytes) {
    refuse("The report takes {}, and the limit is {}. Put large data in a checkpoint.",
           readable_bytes(static_cast<double>(line.size())), readable_bytes(kMaxMessageBytes));
  }
  channel_.send_line(std::move(line));
  std::optional<Value> answer = channel_.receive(kSpinSeconds);
  if (!answer) fail(ErrorKind::kRuntime, "The process that runs the search has ended.");
  if (answer->at("op") == "error") {
    const bool storage = answer->at("kind") == "storage";
    throw Error(storage ? ErrorKind::kStorage : ErrorKind::kInvalid,
                answer->at("message").string());
  }
  return std::move(*answer);
}

TrialClient::Answer TrialClient::report(Value metrics, bool tracked,
                                        const CheckpointSource* checkpoint, const Value& cursor) {
  Value request = Value::Map{{"op", "report"}};
  request.set("metrics", std::move(metrics));
  if (tracked) request.set("tracked", true);
  if (checkpoint != nullptr) request.set("checkpoint", hand_over(*checkpoint, cursor));
  return to_answer(ask(request));
}

TrialClient::Answer TrialClient::save_point(std::size_t steps, bool scored, bool must_save,
                                            bool returned) {
  return to_answer(ask(Value::Map{{"op", "save_point"},
                                  {"steps", steps},
                                  {"scored", scored},
                                  {"must_save", must_save},
                                  {"returned", returned}}));
}

TrialClient::Answer TrialClient::save(const CheckpointSource& checkpoint, const Value& cursor) {
  return to_answer(ask(Value::Map{{"op", "save"}, {"checkpoint", hand_over(checkpoint, cursor)}}));
}

void TrialClient::finish(Value error, bool stay) {
  channel_.send(Value::Map{{"op", "finish"}, {"error", std::move(error)}, {"stay", stay}});
}

Value TrialClient::hand_over(const CheckpointSource& checkpoint, const Value& cursor) {
  const bool snapshotted = checkpoint.state && snapshot(*checkpoint.state);
  const std::string staged =
      stage_files(local_filesystem(), experiment_, checkpoint, snapshotted, trial_directory_);
  return Value::Map{{"snapshot", snapshotted},
                    {"directory", staged.empty() ? Value() : base_name(staged)},
                    {"cursor", cursor}};
}

// False if the state is too large for the agent's memory.
bool TrialClient::snapshot(const StateView& state) {
  const SnapshotPlan plan(state);
  const Value grant = ask(Value::Map{{"op", "buffer"}, {"bytes", plan.bytes()}});
  if (grant.at("op") == "stream") return false;
  Descriptor memory = channel_.take_descriptor();
  const std::size_t id = grant.at("id").count();
  const auto known =
      std::ranges::find_if(mapped_, [id](const auto& each) { return each.first == id; });
  if (known != mapped_.end()) {
    mapped_.splice(mapped_.begin(), mapped_, known);
  } else {
    mapped_.emplace_front(id, SharedBuffer(std::move(memory), grant.at("bytes").count()));
    if (mapped_.size() > kMappedBuffers) mapped_.pop_back();
  }
  plan.copy_into(mapped_.front().second.bytes(), threads_);
  return true;
}

}  // namespace waypost
