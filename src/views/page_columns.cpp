#include "views/page_columns.h"

#include <unordered_map>

#include "base/json.h"
#include "base/text.h"

namespace waypost {
namespace {

constexpr std::int64_t kLargestExactInteger = (std::int64_t{1} << 53) - 1;
constexpr std::size_t kMaxCellBytes = 300;

std::string display_text(const Value& value) {
  const std::string_view tag = value.tag();
  if (tag == "$tuple") return display_text(value.payload());
  if (!tag.empty() && value.payload().is_map() && value.payload()["repr"].is_string()) {
    return value.payload()["repr"].string();
  }
  if (!tag.empty()) return tag == "$int" ? value.payload().string() : text("<{}>", tag.substr(1));
  std::vector<std::string> parts;
  if (value.is_list()) {
    for (const Value& item : value.list()) parts.push_back(display_text(item));
    return text("[{}]", join(parts, ", "));
  }
  if (value.is_map()) {
    for (const auto& [key, item] : value.map())
      parts.push_back(text("{}: {}", key, display_text(item)));
    return text("{{{}}}", join(parts, ", "));
  }
  return value.is_float() ? text("{}", value.number()) : to_json(value);
}

}  // namespace

Value page_cell(const Value& value) {
  const bool is_inexact = value.is_integer() && (value.integer() > kLargestExactInteger ||
                                                 value.integer() < -kLargestExactInteger);
  if (!is_inexact && !value.is_string() && !value.is_list() && !value.is_map()) return value;
  std::string cell = value.is_string() ? value.string() : display_text(value);
  if (cell.size() <= kMaxCellBytes) return cell;
  std::size_t cut = kMaxCellBytes;  // It moves back to the start of a UTF-8 character.
  while (cut > 0 && (static_cast<unsigned char>(cell[cut]) & 0xC0U) == 0x80U) --cut;
  return cell.substr(0, cut) + "...";
}

const std::string& trial_label(const Trial& trial) {
  return trial.name.ends_with("_" + trial.id) ? trial.id : trial.name;
}

PageParameters::PageParameters(const ExperimentState& state) {
  struct Leaf {
    std::string path;
    const Value* first = nullptr;
    std::size_t matches = 0;
  };
  std::vector<Leaf> leaves;
  std::unordered_map<std::string, std::size_t> places;
  std::size_t configs = 0;
  std::string buffer;
  for (const Trial& trial : state.trials()) {
    for (const Generation& generation : trial.generations) {
      ++configs;
      visit_leaves(generation.config, buffer, [&](const std::string& path, const Value& value) {
        const auto [place, is_new] = places.try_emplace(path, leaves.size());
        if (is_new) leaves.push_back({path, &value});
        Leaf& leaf = leaves[place->second];
        if (*leaf.first == value) ++leaf.matches;
      });
    }
  }
  for (const Leaf& leaf : leaves) {
    if (leaf.matches == configs) {
      constants_.emplace_back(Value::List{leaf.path, page_cell(*leaf.first)});
    } else {
      varying_.push_back(leaf.path);
    }
  }
}

Value PageParameters::cells(const Value& config) const {
  Value::List row;
  for (const std::string& path : varying_) {
    const Value* value = config.is_map() ? config.find_nested(path) : nullptr;
    row.push_back(value != nullptr ? page_cell(*value) : Value());
  }
  return row;
}

}  // namespace waypost
