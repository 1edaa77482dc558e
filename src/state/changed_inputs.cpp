#include "state/changed_inputs.h"

#include "base/member_index.h"
#include "base/text.h"

namespace waypost {
namespace {

std::string_view digest_of_input(const Value& input) {
  const Value& digest = input.is_map() ? input[""] : input;
  return digest.is_string() ? std::string_view(digest.string()) : std::string_view();
}

// A digest has a second word if the value holds paths. That one is taken with the paths made
// relative, and it is enough that either agrees.
bool digests_agree(std::string_view a, std::string_view b) {
  const std::vector<std::string_view> first = split(a, ' ');
  const std::vector<std::string_view> second = split(b, ' ');
  return a == b || (!a.empty() && !b.empty() &&
                    (first.front() == second.front() || first.back() == second.back()));
}

void compare_input(const std::string& name, const Value& before, const Value& after,
                   std::vector<std::string>& changes) {
  const std::string_view was = digest_of_input(before);
  const std::string_view now = digest_of_input(after);
  if (digests_agree(was, now)) return;
  const std::size_t named = changes.size();
  if (before.is_map() && after.is_map()) {
    const MemberIndex earlier(before);
    const MemberIndex later(after);
    for (const auto& [key, field] : after.map()) {
      if (key.empty()) continue;
      if (const Value* other = earlier.find(key)) {
        compare_input(name + key, *other, field, changes);
      } else {
        changes.push_back(text("{}{} (added)", name, key));
      }
    }
    for (const auto& [key, field] : before.map()) {
      if (later.find(key) == nullptr) changes.push_back(text("{}{} (removed)", name, key));
    }
  }
  if (changes.size() > named) return;
  const bool are_shown = was.starts_with('=') && now.starts_with('=');
  changes.push_back(are_shown ? text("{} (was {}, is now {})", name, was.substr(1), now.substr(1))
                              : name);
}

}  // namespace

std::vector<std::string> changed_inputs(const Settings& earlier, const Settings& settings) {
  const Value& before = earlier.stored["inputs"];
  const Value& after = settings.stored["inputs"];
  std::vector<std::string> changes;
  if (!before["parts"].is_map() || !after["parts"].is_map() ||
      before["version"] != after["version"]) {
    if (earlier.code_fingerprint != settings.code_fingerprint)
      changes.emplace_back("the trainable");
    return changes;
  }
  if (before["python"] != after["python"]) {
    return {"the version of Python, so that nothing else can be compared"};
  }
  // A part comes or goes only with a change to the code that uses it, and that change is named.
  const MemberIndex earlier_parts(before["parts"]);
  for (const auto& [name, part] : after["parts"].map()) {
    if (const Value* other = earlier_parts.find(name)) compare_input(name, *other, part, changes);
  }
  return changes;
}

}  // namespace waypost
