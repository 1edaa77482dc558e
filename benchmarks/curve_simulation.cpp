// One search by the real controller, on learning curves that another process supplies. Each message
// is a line of JSON. It reads {"settings", "slots"}, writes {"config"} and reads the list of
// results for each trial, and at last writes {"results", "notices"}. curve_searches.py runs this.
#include <iostream>

#include "base/json.h"
#include "search_simulation.h"

namespace waypost {
namespace {

Value read_message() {
  std::string line;
  std::getline(std::cin, line);
  return parse_json(line);
}

void write_message(const Value& message) { std::cout << to_json(message) << '\n' << std::flush; }

void simulate() {
  const Value options = read_message();
  std::map<std::size_t, Value> curves;
  const auto train = [&](const Trial& trial) -> std::optional<SearchSimulation::Step> {
    if (!curves.contains(trial.index)) {
      write_message(Value::Map{{"config", trial.config()}});
      curves[trial.index] = read_message();
    }
    const Value::List& curve = curves[trial.index].list();
    if (trial.iteration == curve.size()) return std::nullopt;
    return SearchSimulation::Step{curve[trial.iteration]};
  };
  SearchSimulation search(options.at("settings"), options.at("slots"), 0, train);
  Value::List results;
  Value::Map notices;  // Each with the number of results before it.
  while (std::optional<Value> metrics = search.next_report(INFINITY)) {
    results.push_back(std::move(*metrics));
    while (notices.size() < search.notices().size()) {
      notices.emplace_back(search.notices()[notices.size()], results.size());
    }
  }
  write_message(Value::Map{{"results", std::move(results)}, {"notices", std::move(notices)}});
}

}  // namespace
}  // namespace waypost

int main() { waypost::simulate(); }
