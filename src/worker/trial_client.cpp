#include "worker/trial_client.h"

#include <algorithm>

#include "base/clock.h"
#include "base/fail.h"
#include "base/json.h"
#include "fs/files.h"
#include "store/pieces.h"
#include "store/snapshot.h"

namespace waypost {
namespace {

// An answer takes a few microseconds; going to sleep and being woken takes many more.
constexpr double kSpinSeconds = 100e-6;
constexpr std::size_t kMappedBuffers = 6;

TrialClient::Answer to_answer(const Value& message) {
  return {message.at("op") == "stop", message["save"].is_true()};
}

std::string to_line(const Value& request) {
  std::string line = to_json(request);
  if (line.size() > kMaxMessageBytes) {
    refuse("The report takes {}, and the limit is {}. Put large data in a checkpoint.",
           readable_bytes(static_cast<double>(line.size())), readable_bytes(kMaxMessageBytes));
  }
  return line;
}

}  // namespace

TrialClient::TrialClient(Descriptor socket) : channel_(std::move(socket), SIZE_MAX) {
  channel_.send(Value::Map{{"op", "ready"}, {"protocol", kProtocolVersion}, {"pid", ::getpid()}});
}

std::optional<Value> TrialClient::next_trial() {
  std::optional<Value> start = channel_.receive(experiment_.empty() ? 0 : kSpinSeconds);
  if (!start || start->at("op") == "exit") return start;
  experiment_ = start->at("experiment").string();
  trial_directory_ = start->at("directory").string();
  resumed_from_ = start->at("checkpoint").is_null() ? "" : start->at("checkpoint").string();
  threads_ = start->at("threads").count();
  signalled_ = false;
  is_ended_ = false;
  resumed_state_.reset();
  resumed_parts_.clear();
  if (const Value& snapshot = (*start)["snapshot"]; !snapshot.is_null()) {
    const auto state_in = [](SharedBuffer& buffer) {
      return read_snapshot({buffer.bytes().data(), buffer.bytes().size()});
    };
    const Value::List& buffers = snapshot.at("buffers").list();
    resumed_state_ = state_in(map_buffer(buffers.at(0)));
    for (std::size_t rank = 1; rank < buffers.size(); ++rank) {
      resumed_parts_.emplace_back(channel_.take_descriptor(), buffers[rank].at("bytes").count());
      join_states(*resumed_state_, state_in(resumed_parts_.back()), rank);
    }
  }
  return start;
}

bool TrialClient::wait_for_disk_space(const Error& error) {
  const std::scoped_lock lock(disk_full_mutex_);
  if (to_answer(call(Value::Map{{"op", "no_room"}, {"message", error.what()}})).stop) return false;
  system_clock().sleep(kDiskFullRetrySeconds);
  return true;
}

void TrialClient::announce_tracking() { call(Value::Map{{"op", "tracking"}}); }

void TrialClient::make_directory() { fs_.make_directory(trial_directory_); }

std::string TrialClient::new_staging_directory() {
  return make_user_staging_directory(fs_, experiment_);
}

Value TrialClient::call(const Value& request, const Descriptor& attached) {
  std::string line = to_line(request);
  const int descriptor = attached.get();
  {
    const std::scoped_lock lock(sending_mutex_);
    channel_.send_line(std::move(line), {&descriptor, attached.valid() ? 1U : 0U});
  }
  std::optional<Value> answer = channel_.receive(kSpinSeconds);
  if (!answer) fail(ErrorKind::kRuntime, "The process that runs the search has ended.");
  if (answer->at("op") == "error") {
    const bool storage = answer->at("kind") == "storage";
    throw Error(storage ? ErrorKind::kStorage : ErrorKind::kInvalid,
                answer->at("message").string());
  }
  if ((*answer)["ended"].is_true()) is_ended_ = true;
  return std::move(*answer);
}

TrialClient::Answer TrialClient::report(Value metrics, const ReportOptions& options) {
  Value request = Value::Map{{"op", "report"}};
  request.set("metrics", std::move(metrics));
  if (options.tracked) request.set("tracked", true);
  if (options.can_pause) request.set("can_pause", true);
  if (signalled_) request.set("signalled", true);
  if (options.checkpoint != nullptr) {
    return call_with_checkpoint(std::move(request), *options.checkpoint, options.cursor);
  }
  return to_answer(call(request));
}

void TrialClient::report_returned(Value metrics) {
  Value request = Value::Map{{"op", "report"}, {"last", true}};
  request.set("metrics", std::move(metrics));
  unsent_report_ = to_line(request) + '\n';
}

TrialClient::Answer TrialClient::save_point(const SavePoint& point) {
  Value request = Value::Map{{"op", "save_point"},         {"steps", point.steps},
                             {"scored", point.scored},     {"must_save", point.must_save},
                             {"returned", point.returned}, {"signalled", signalled_.load()}};
  if (point.is_due) request.set("due", *point.is_due);
  return to_answer(call(request));
}

TrialClient::Answer TrialClient::mid_step(std::size_t steps, bool scored) {
  return to_answer(call(Value::Map{{"op", "save_point"},
                                   {"steps", steps},
                                   {"scored", scored},
                                   {"mid_step", true},
                                   {"signalled", signalled_.load()}}));
}

Value TrialClient::gather(const std::string& activity, Value value) {
  return call(Value::Map{{"op", "gather"}, {"doing", activity}, {"value", std::move(value)}})
      .take("values");
}

void TrialClient::notify(const Value& message) {
  const std::scoped_lock lock(sending_mutex_);
  channel_.send(message);
}

TrialClient::Answer TrialClient::save(const CheckpointSource& checkpoint, const Value& cursor) {
  return call_with_checkpoint(Value::Map{{"op", "save"}}, checkpoint, cursor);
}

void TrialClient::finish(Outcome outcome) {
  const Value message = Value::Map{{"op", "finish"},
                                   {"error", std::move(outcome.error)},
                                   {"returned", outcome.returned},
                                   {"stay", outcome.stay}};
  const std::scoped_lock lock(sending_mutex_);
  channel_.send_line(std::exchange(unsent_report_, {}) + to_json(message));
}

TrialClient::Answer TrialClient::call_with_checkpoint(Value request,
                                                      const CheckpointSource& checkpoint,
                                                      const Value& cursor) {
  std::optional<SnapshotPlan> plan;
  SharedBuffer* buffer = nullptr;
  std::unique_ptr<SharedFiles> stream_with;
  if (checkpoint.state) {
    plan.emplace(*checkpoint.state);
    const Value grant = call(Value::Map{{"op", "buffer"}, {"bytes", plan->bytes()}});
    if (grant.at("op") == "buffer") {
      buffer = &map_buffer(grant);
    } else {
      stream_with = std::make_unique<SharedFiles>(fs_, system_clock());
      for (std::string& path : grant.at("checkpoints").strings()) stream_with->add_checkpoint(path);
      if (!resumed_from_.empty()) stream_with->add_checkpoint(resumed_from_);
    }
  }
  const std::string staged =
      stage_files(fs_, experiment_, checkpoint, stream_with.get(), trial_directory_);
  // The copy starts last, so that no failure above leaves a device writing to a buffer that the
  // agent takes back.
  const Descriptor filling = buffer != nullptr ? plan->copy_into(*buffer, threads_) : Descriptor();
  request.set("checkpoint", Value::Map{{"snapshot", buffer != nullptr},
                                       {"filling", filling.valid()},
                                       {"streamed", stream_with != nullptr},
                                       {"directory", staged.empty() ? Value() : base_name(staged)},
                                       {"cursor", cursor}});
  return to_answer(call(request, filling));
}

SharedBuffer& TrialClient::map_buffer(const Value& grant) {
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
  return mapped_.front().second;
}

}  // namespace waypost
