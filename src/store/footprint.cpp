#include "store/footprint.h"

#include "base/fail.h"

namespace waypost {

Value Footprint::to_value() const {
  Value::List pairs;
  for (const SharedFile& file : shared) pairs.emplace_back(Value::List{file.copy, file.bytes});
  return Value::Map{{"own", own_bytes}, {"shared", std::move(pairs)}};
}

Footprint Footprint::from_value(const Value& value) {
  Footprint footprint{.own_bytes = value.at("own").count()};
  for (const Value& pair : value.at("shared").list()) {
    if (pair.list().size() != 2) refuse("Expected a pair of numbers for a shared file.");
    footprint.shared.push_back({pair.list()[0].count(), pair.list()[1].count()});
  }
  return footprint;
}

}  // namespace waypost
