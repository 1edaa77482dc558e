#include "base/json.h"
#include "base/text.h"
#include "cluster/wire.h"
#include "fuzz.h"
#include "views/result_formats.h"
#include "worker/command_text.h"

namespace waypost::fuzz {
namespace {

Value through_the_wire(const Value& message) {
  if (message.at("op") == "event")
    return waypost::wire::encode(waypost::wire::decode_event(message));
  if (message.at("op") != "start") {
    const Value error = waypost::wire::encode(waypost::wire::decode_error(message.at("error")));
    return Value::Map{{"op", "fatal"}, {"error", error}};
  }
  auto [start, node_ranks] = waypost::wire::decode_start(message);
  return waypost::wire::encode(std::move(start), std::move(node_ranks));
}

}  // namespace

void json(std::string_view input) {
  Value value;
  if (!accepts([&] { value = parse_json(input); })) return;
  const std::string written = to_json(value);
  expect(is_utf8(written) && written.find('\n') == std::string::npos, "JSON is one line of UTF-8");
  expect(parse_json(written) == value, "a value reads as it was written");
  expect(is_utf8(preview(value)), "a preview is UTF-8");
  accepts([&] { json_line(without_tags(value)); });
}

// A message of a cluster's link on each line.
void wire(std::string_view input) {
  for (const std::string_view line : split(input, '\n')) {
    Value message;
    if (accepts([&] { message = through_the_wire(parse_json(line)); })) through_the_wire(message);
  }
}

// What a command prints.
void output(std::string_view input) {
  for (const std::string_view line : split(input, '\n')) {
    Value metrics = metrics_in_line(line);
    if (metrics.is_null()) metrics = metrics_in_framework_line(line);
    if (metrics.is_null()) continue;
    expect(!metrics.map().empty() && metrics.tag().empty(), "metrics are a dict");
    accepts([&] { fill_placeholders(input, metrics); });
  }
}

}  // namespace waypost::fuzz
