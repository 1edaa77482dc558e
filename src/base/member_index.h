#pragma once

#include <string_view>
#include <unordered_map>

#include "base/value.h"

namespace waypost {

// A hash index of one map's members, for callers that look up many keys: Value::find scans the map
// each time. The map must outlive the index and stay unchanged. It is thread-safe.
class MemberIndex {
 public:
  explicit MemberIndex(const Value& map) {
    for (const auto& [key, member] : map.map()) by_key_.try_emplace(key, &member);
  }

  const Value* find(std::string_view key) const {
    const auto found = by_key_.find(key);
    return found != by_key_.end() ? found->second : nullptr;
  }

 private:
  std::unordered_map<std::string_view, const Value*> by_key_;
};

}  // namespace waypost
