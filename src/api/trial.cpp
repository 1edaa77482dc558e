#include "waypost/trial.h"

#include <cstdlib>
#include <functional>

#include "base/fail.h"
#include "base/json.h"
#include "search/space.h"
#include "worker/channel.h"

namespace waypost {

struct Trial::Connection {
  Value ask(const Value& request) {
    channel.send(request);
    std::optional<Value> answer = channel.receive();
    if (!answer) fail(ErrorKind::kRuntime, "The process that runs the search has ended.");
    return std::move(*answer);
  }

  bool report(const Metrics& metrics, bool has_checkpoint) {
    const Value request = Value::Map{{"op", "report"},
                                     {"metrics", Value::Map(metrics.begin(), metrics.end())},
                                     {"checkpoint", has_checkpoint}};
    return ask(request).at("op") == "continue";
  }

  template <class Read>
  auto parameter(const std::string& name, const Read& read) const {
    const Value& config = start.at("config");
    const Value* value = find_parameter(config, name);
    if (value == nullptr) {
      refuse("The config has no '{}'.{}", name, did_you_mean(name, leaf_paths(config)));
    }
    try {
      return std::invoke(read, *value);
    } catch (const Error& error) {
      refuse("The config's '{}' has another type. {}", name, error.what());
    }
  }

  Channel channel{Descriptor::duplicate(kChannelDescriptor)};
  Value start;
};

bool Trial::is_in_search() { return std::getenv("WAYPOST_STAGING_DIR") != nullptr; }

Trial::Trial() {
  if (!is_in_search()) {
    refuse("No search started this program. Give it as the command of `waypost run`.");
  }
  connection_ = std::make_unique<Connection>();
  connection_->start =
      connection_->ask(Value::Map{{"op", "ready"}, {"protocol", kProtocolVersion}});
}

Trial::~Trial() = default;

double Trial::number(const std::string& name) const {
  return connection_->parameter(name, &Value::number);
}

std::int64_t Trial::integer(const std::string& name) const {
  return connection_->parameter(name, &Value::integer);
}

bool Trial::flag(const std::string& name) const {
  return connection_->parameter(name, &Value::boolean);
}

std::string Trial::text(const std::string& name) const {
  return connection_->parameter(name, &Value::string);
}

const std::string& Trial::id() const { return connection_->start.at("trial").string(); }

std::uint32_t Trial::seed() const {
  return static_cast<std::uint32_t>(connection_->start.at("seed").count());
}

std::optional<std::filesystem::path> Trial::restore_dir() const {
  const Value& path = connection_->start["checkpoint"];
  if (path.is_null()) return std::nullopt;
  return path.string();
}

std::filesystem::path Trial::staging_dir() const {
  return connection_->start.at("staging").string();
}

bool Trial::report(const Metrics& metrics) { return connection_->report(metrics, false); }

bool Trial::report_with_checkpoint(const Metrics& metrics) {
  return connection_->report(metrics, true);
}

}  // namespace waypost
