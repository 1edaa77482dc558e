#include "search/parameters.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "search/space_node.h"

namespace waypost {
namespace {

Parameter parameter_of_domain(const Domain& domain) {
  if (!domain.is_bounded()) return {};
  return {.is_log = domain.is_logarithmic(),
          .low = domain.at(0).number(),
          .high = domain.at(1).number()};
}

Parameter parameter_of_options(const std::vector<SpaceNode>& options) {
  std::vector<double> numbers;
  for (const SpaceNode& option : options) {
    const bool is_finite = option.value.is_number() && std::isfinite(option.value.number());
    if (!is_finite) return {.kind = Parameter::Kind::kCategory};
    numbers.push_back(option.value.number());
  }
  std::ranges::sort(numbers);
  const double low = numbers.front();
  const double high = numbers.back();
  const double median = (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
  const bool is_log =
      low > 0 && high >= 4 * low &&
      std::abs(median - std::sqrt(low * high)) < std::abs(median - (low + high) / 2);
  return {.is_log = is_log, .low = low, .high = high};
}

// A choice that has a distribution among its options stays a category.
void merge_into(Parameter& known, const Parameter& other) {
  if (known.kind != Parameter::Kind::kNumber || other.kind != Parameter::Kind::kNumber) {
    known = {.path = known.path,
             .kind = std::max(known.kind, other.kind),
             .is_conditional = known.is_conditional};
    return;
  }
  known.is_log = known.is_log && other.is_log;
  known.low = std::min(known.low, other.low);
  known.high = known.high && other.high ? std::max(known.high, other.high) : std::nullopt;
}

void collect_parameters(const SpaceNode& node, bool is_in_option,
                        std::map<std::string, Parameter>& found) {
  const bool has_options =
      node.kind == SpaceNode::Kind::kChoice || node.kind == SpaceNode::Kind::kGrid;
  if (has_options || node.domain || node.kind == SpaceNode::Kind::kComputed) {
    Parameter own{.kind = Parameter::Kind::kComputed};
    if (has_options) own = parameter_of_options(node.children);
    if (node.domain) own = parameter_of_domain(*node.domain);
    own.path = node.path;
    own.is_conditional = is_in_option;
    const auto [known, is_new] = found.emplace(node.path, own);
    if (!is_new) merge_into(known->second, own);
  }
  for (const SpaceNode& child : node.children)
    collect_parameters(child, is_in_option || has_options, found);
}

}  // namespace

std::vector<Parameter> parameters_of(const Value& space) {
  std::vector<std::string> varying;
  std::map<std::string, Parameter> found;
  collect_parameters(SpaceNode(space, "", varying), /*is_in_option=*/false, found);
  std::vector<Parameter> parameters;
  parameters.reserve(found.size());
  for (auto& [path, parameter] : found) parameters.push_back(std::move(parameter));
  return parameters;
}

Value with_grids_as_choices(Value space) {
  if (space.tag() != "$grid" && space.tag() != "$choice") {
    for (const auto& [label, child] : children_of(space))
      *child = with_grids_as_choices(std::move(*child));
    return space;
  }
  Value::List options = space.payload().list();
  for (Value& option : options) option = with_grids_as_choices(std::move(option));
  const auto is_number = [](const Value& each) {
    return each.is_number() && !std::isnan(each.number());
  };
  if (std::ranges::all_of(options, is_number))
    std::ranges::stable_sort(options, {}, &Value::number);
  return Value::tagged("$choice", std::move(options));
}

}  // namespace waypost
