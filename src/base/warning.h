#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace waypost {

// Something that is allowed, but that the user probably did not mean.
struct Warning {
  std::string kind;     // One word, which docs/warnings.md lists.
  std::string subject;  // The setting, variable or metric at fault, if the kind can have several.
  std::string message;  // It names the cause and the fix.

  // Returns "kind:subject", or the kind alone.
  std::string topic() const;
};

// The warnings that the user has switched off.
class SilencedWarnings {
 public:
  SilencedWarnings() = default;
  // Takes kinds and topics, separated by commas.
  explicit SilencedWarnings(std::string_view list);
  // Reads WAYPOST_SILENCE. No other thread may change the environment meanwhile.
  static SilencedWarnings from_environment();

  // Returns the text to show, which ends with how to silence it, or nothing if it is silenced.
  std::optional<std::string> text_of(const Warning& warning) const;

 private:
  std::set<std::string> entries_;
};

}  // namespace waypost
