#include "experiment/skim.h"

#include <charconv>

#include "base/json.h"

namespace waypost {
namespace {

struct PlainReport {
  std::size_t trial = 0;
  std::size_t iteration = 0;
  double seconds = 0;
};

// Reads a record that is exactly as encode_fact writes a plain report. Any other does not match.
class Scanner {
 public:
  explicit Scanner(std::string_view fields) : rest_(fields) {}

  std::optional<PlainReport> plain_report() {
    PlainReport report;
    const bool matches =
        field(R"(,"fact":"reported","trial":)", report.trial) && skip(R"(,"time":)") &&
        skip(R"(,"generation":)") && field(R"(,"iteration":)", report.iteration) &&
        field(R"(,"seconds":)", report.seconds) && skip(R"(,"pid":)") &&
        take(R"(,"decision":"continue","can_pause":)") && (take("false") || take("true")) &&
        take(R"(,"metrics":)") &&
        rest_.find("_this_iter") == std::string_view::npos;  // Such metrics are summed.
    return matches ? std::optional(report) : std::nullopt;
  }

 private:
  bool take(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  bool skip(std::string_view key) {
    if (!take(key)) return false;
    rest_.remove_prefix(std::min(rest_.find(','), rest_.size()));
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
  // A trial's reports wait here for as long as only more of them follow.
  struct Held {
    std::size_t last_iteration = 0;
    std::vector<double> seconds;
    std::string last_json;
  };

  bool hold(std::string_view fields) {
    const std::optional<PlainReport> report = Scanner(fields).plain_report();
    if (!report) return false;
    const auto found = held_.find(report->trial);
    const std::size_t before = found != held_.end() ? found->second.last_iteration
                                                    : state_->trial(report->trial).iteration;
    if (report->iteration != before + 1) return false;
    Held& held = found != held_.end() ? found->second : held_[report->trial];
    held.last_iteration = report->iteration;
    held.seconds.push_back(report->seconds);
    held.last_json.assign("{").append(fields.substr(1));
    return true;
  }

  void release(std::size_t trial) {
    const auto node = held_.extract(trial);
    if (!node) return;
    const auto& [last_iteration, seconds, last_json] = node.mapped();
    if (seconds.size() > 1) state_->pass_over(trial, std::span(seconds).first(seconds.size() - 1));
    decode_facts(parse_json(last_json), [this](const Fact& fact) { state_->apply(fact); });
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
