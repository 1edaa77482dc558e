#include "state/facts.h"

#include <array>

#include "base/blank_alternative.h"
#include "base/fail.h"

namespace waypost {
namespace {

// Each table of names is in the order of Fact's alternatives, or of its enum's values.
constexpr std::array<std::string_view, std::variant_size_v<Fact>> kFactNames = {
    "opened",    "closed",  "created",  "started",  "tracking", "reported",  "saving",
    "committed", "dropped", "finished", "failed",   "reopened", "suspended", "resumed",
    "held",      "stopped", "cloned",   "extended", "pinned",   "advanced",  "amended",
    "commanded", "chosen",  "rescaled", "placed",   "found",    "skipped"};
constexpr std::array<std::string_view, 3> kDecisions = {"continue", "stop", "pause"};
constexpr std::array<std::string_view, 5> kDropReasons = {"retention", "superseded", "unsaved",
                                                          "damaged", "missing"};

const auto& names_of(Decision /*kind*/) { return kDecisions; }
const auto& names_of(fact::DropReason /*kind*/) { return kDropReasons; }

// Visits each field with its stored name. Encoding and decoding both use this one list.
template <class F, class Visit>
void each_field(F& fact, Visit visit) {
  if constexpr (requires { fact.trial; }) visit("trial", fact.trial);
  if constexpr (requires { fact.time; }) visit("time", fact.time);
  if constexpr (requires { fact.checkpoint; }) visit("checkpoint", fact.checkpoint);
  if constexpr (requires { fact.host; }) {
    visit("host", fact.host);
    visit("address", fact.address);
  }
  if constexpr (std::is_same_v<F, fact::Opened>) {
    visit("settings", fact.settings);
  } else if constexpr (std::is_same_v<F, fact::Created>) {
    visit("config", fact.config);
    visit("name", fact.name);
    visit("directory", fact.directory);
  } else if constexpr (std::is_same_v<F, fact::Started>) {
    visit("resources", fact.resources);
    visit("workers", fact.workers);
  } else if constexpr (std::is_same_v<F, fact::Rescaled>) {
    visit("workers", fact.workers);
    visit("resources", fact.resources);
    visit("by_hand", fact.by_hand);
  } else if constexpr (std::is_same_v<F, fact::Reported>) {
    visit("generation", fact.generation);
    visit("iteration", fact.iteration);
    visit("seconds", fact.seconds);
    visit("pid", fact.pid);
    visit("decision", fact.decision);
    visit("can_pause", fact.can_pause);
    visit("advice", fact.advice);
    visit("reason", fact.reason);
    visit("metrics", fact.metrics);
  } else if constexpr (std::is_same_v<F, fact::Saving>) {
    visit("scored", fact.scored);
    visit("final", fact.final);
  } else if constexpr (std::is_same_v<F, fact::Found>) {
    visit("generation", fact.generation);
    visit("iteration", fact.iteration);
    visit("scored", fact.scored);
    visit("final", fact.final);
  } else if constexpr (std::is_same_v<F, fact::Committed>) {
    visit("name", fact.name);
    visit("bytes", fact.footprint);
  } else if constexpr (std::is_same_v<F, fact::Dropped> || std::is_same_v<F, fact::Stopped>) {
    visit("reason", fact.reason);
  } else if constexpr (std::is_same_v<F, fact::Failed>) {
    visit("retry", fact.retry);
    visit("counted", fact.counted);
    visit("error", fact.error);
  } else if constexpr (std::is_same_v<F, fact::Reopened>) {
    visit("from_scratch", fact.from_scratch);
    visit("resources", fact.resources);
  } else if constexpr (std::is_same_v<F, fact::Cloned>) {
    visit("donor", fact.donor);
    visit("config", fact.config);
    visit("seed_of", fact.seed_of);
  } else if constexpr (std::is_same_v<F, fact::Extended> || std::is_same_v<F, fact::Skipped>) {
    visit("iteration", fact.iteration);
  } else if constexpr (std::is_same_v<F, fact::Pinned>) {
    visit("pinned", fact.pinned);
  } else if constexpr (std::is_same_v<F, fact::Advanced>) {
    visit("group", fact.group);
  } else if constexpr (std::is_same_v<F, fact::Amended>) {
    visit("num_samples", fact.num_samples);
    visit("space", fact.space);
    visit("admitting", fact.admitting);
  } else if constexpr (std::is_same_v<F, fact::Commanded>) {
    visit("id", fact.id);
    visit("answer", fact.answer);
    visit("facts", fact.facts);
  }
}

template <std::size_t N>
std::size_t index_of(const std::array<std::string_view, N>& names, const std::string& name) {
  for (std::size_t i = 0; i < N; ++i) {
    if (names[i] == name) return i;
  }
  fail(ErrorKind::kUnsupported,
       "The journal contains '{}', which this release does not know. Upgrade Waypost.", name);
}

template <class T>
void read_field(Value& record, std::string_view key, T& field) {
  if constexpr (std::is_enum_v<T>) {
    field = static_cast<T>(index_of(names_of(field), record.at(key).string()));
  } else if constexpr (std::is_same_v<T, Value>) {
    if (record.find(key) != nullptr) field = record.take(key);
  } else if constexpr (std::is_same_v<T, Footprint>) {
    field = Footprint::from_value(record.at(key));
  } else if constexpr (std::is_same_v<T, std::string>) {
    field = record.at(key).string();
  } else if constexpr (std::is_same_v<T, bool>) {
    field = record.at(key).boolean();
  } else if constexpr (std::is_same_v<T, double>) {
    field = record.at(key).number();
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    field = record.at(key).integer();
  } else if constexpr (std::is_unsigned_v<T>) {
    field = record.at(key).count();
  } else {
    field = record[key].optional_count();
  }
}

}  // namespace

std::string_view decision_name(Decision decision) {
  return kDecisions[static_cast<std::size_t>(decision)];
}

Decision parse_decision(const std::string& name) {
  return static_cast<Decision>(index_of(kDecisions, name));
}

Value encode_fact(Fact fact) {
  Value::Map record;
  record.reserve(12);
  record.emplace_back("fact", kFactNames[fact.index()]);
  const auto write = [&]<class T>(std::string_view key, T& field) {
    if constexpr (std::is_enum_v<T>) {
      record.emplace_back(key, names_of(field)[static_cast<std::size_t>(field)]);
    } else if constexpr (std::is_same_v<T, Footprint>) {
      record.emplace_back(key, field.to_value());
    } else if (Value value(std::move(field)); !value.is_null()) {
      record.emplace_back(key, std::move(value));
    }
  };
  std::visit([&](auto& alternative) { each_field(alternative, write); }, fact);
  return record;
}

void decode_facts(Value record, const std::function<void(const Fact&)>& visit) {
  Fact fact = blank_alternative<Fact>(index_of(kFactNames, record.at("fact").string()));
  const auto read = [&](std::string_view key, auto& field) { read_field(record, key, field); };
  std::visit([&](auto& alternative) { each_field(alternative, read); }, fact);
  if (auto* commanded = std::get_if<fact::Commanded>(&fact)) {
    for (Value& inner : commanded->facts.list()) decode_facts(std::move(inner), visit);
  }
  visit(fact);
}

}  // namespace waypost
