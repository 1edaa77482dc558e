#include "base/warning.h"

#include <cstdlib>

#include "base/text.h"

namespace waypost {

std::string Warning::topic() const { return subject.empty() ? kind : text("{}:{}", kind, subject); }

SilencedWarnings::SilencedWarnings(std::string_view list) {
  for (const std::string_view entry : split(list, ',')) entries_.emplace(trim(entry));
}

SilencedWarnings SilencedWarnings::from_environment() {
  const char* list = std::getenv("WAYPOST_SILENCE");
  return SilencedWarnings(list != nullptr ? list : "");
}

std::optional<std::string> SilencedWarnings::text_of(const Warning& warning) const {
  const std::string topic = warning.topic();
  if (entries_.contains(warning.kind) || entries_.contains(topic)) return std::nullopt;
  return text("{} WAYPOST_SILENCE={} silences this.", warning.message, topic);
}

}  // namespace waypost
