#include "run/skim.h"

#include <charconv>

#include "base/json.h"

namespace waypost {
namespace {

// Reads a record that is exactly as encode_fact writes a plain report. Any other does not match.
class Scanner {
 public:
  explicit Scanner(std::string_view fields) : rest_(fields) {}

  std::optional<fact::Reported> plain_report() {
    fact::Reported report{.metrics = Value::Map()};
    const bool matches =
        field(R"(,"fact":"reported","trial":)", report.trial) &&
        field(R"(,"time":)", report.time) && field(R"(,"generation":)", report.generation) &&
        field(R"(,"iteration":)", report.iteration) && field(R"(,"seconds":)", report.seconds) &&
        field(R"(,"pid":)", report.pid) && take(R"(,"decision":"continue","can_pause":)") &&
        (take("false") || take("true")) && take(R"(,"metrics":)") &&
        rest_.find("_this_iter") == std::string_view::npos;  // Such metrics are summed.
    return matches ? std::optional(std::move(report)) : std::nullopt;
  }

 private:
  bool take(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  template <class Number>
  bool field(std::string_view key, Number& value) {
    if (!take(key)) return false;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    rest_ = {end, rest_.end()};
    return error == std::errc();
  }

  std::string_view rest_;
};

class Skimmer {
 public:
  Skimmed read(const ExperimentDirectory& directory) {
    const bool is_live = directory.replay([this](const Fact& fact) { apply(fact); },
                                          [this](std::string_view fields) { return hold(fields); });
    release_all();
    return {state_, is_live};
  }

 private:
  // A trial's latest report waits here until it is known whether another follows at once.
  struct Held {
    Fact bare;
    std::string json;
  };

  bool hold(std::string_view fields) {
    std::optional<fact::Reported> report = Scanner(fields).plain_report();
    if (!report) return false;
    const auto [held, is_first] = held_.try_emplace(report->trial);
    if (!is_first) state_->apply(held->second.bare);
    held->second.bare = std::move(*report);
    held->second.json.assign("{").append(fields.substr(1));
    return true;
  }

  void release(std::size_t trial) {
    const auto held = held_.extract(trial);
    if (!held) return;
    decode_facts(parse_json(held.mapped().json), [this](const Fact& fact) { state_->apply(fact); });
  }

  void release_all() {
    while (!held_.empty()) release(held_.begin()->first);
  }

  void apply(const Fact& fact) {
    std::visit(
        [this]<class F>(const F& any) {
          if constexpr (requires { any.trial; } && !std::is_same_v<F, fact::Cloned>) {
            release(any.trial);
          } else {
            release_all();
          }
        },
        fact);
    state_->apply(fact);
  }

  std::shared_ptr<ExperimentState> state_ = std::make_shared<ExperimentState>();
  std::map<std::size_t, Held> held_;
};

}  // namespace

Skimmed skim(const ExperimentDirectory& directory) { return Skimmer().read(directory); }

}  // namespace waypost
