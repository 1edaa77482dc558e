#include "search/cube.h"

#include <algorithm>
#include <cmath>

#include "search/space_node.h"

namespace waypost {
namespace {

constexpr std::size_t kMaxScannedOptions = 32;

using Kind = SpaceNode::Kind;
using Members = std::vector<std::pair<std::string, const Value*>>;

// A choice is ordinal if its options are three or more numbers in rising or falling order.
bool is_ordinal(const std::vector<SpaceNode>& options) {
  std::vector<double> numbers;
  for (const SpaceNode& option : options) {
    if (!option.value.is_number()) return false;
    numbers.push_back(option.value.number());
  }
  return numbers.size() > 2 &&
         (std::ranges::is_sorted(numbers) || std::ranges::is_sorted(numbers, std::greater()));
}

Axis axis_of_choice(const std::vector<SpaceNode>& options) {
  return is_ordinal(options) ? Axis::ordinal(options.size()) : Axis::categorical(options.size());
}

const Value* find_member(const Members& members, const std::string& label,
                         std::size_t likely_position) {
  if (likely_position < members.size() && members[likely_position].first == label)
    return members[likely_position].second;
  const auto found = std::ranges::find(members, label, &Members::value_type::first);
  return found == members.end() ? nullptr : found->second;
}

// Averages `score(position in wanted, member of value)` over all labels that either side has. A
// label that only one side has scores 0.
template <class ScoreMember>
double mean_member_score(const Members& wanted, const Value& value, const ScoreMember& score) {
  const Members given = children_of(value);
  double total = 0;
  std::size_t labels = wanted.size() + given.size();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Value* member = find_member(given, wanted[i].first, i);
    if (member == nullptr) continue;
    // A shared label earns a quarter of the score even if the values under it differ.
    total += 0.25 + 0.75 * score(i, *member);
    --labels;
  }
  return total / static_cast<double>(labels);
}

// Returns a score from 0, for values with nothing in common, to 1, for equal values.
double similarity(const Value& constant, const Value& value) {
  constexpr double kNearMatch = 0.99;
  if (constant == value) return 1;
  if (constant.as_number()) return constant.as_number() == value.as_number() ? kNearMatch : 0;
  if (constant.tag() == "$object" && value.tag() == "$object") {
    return constant.payload()["repr"] == value.payload()["repr"] ? kNearMatch : 0;
  }
  const Members members = children_of(constant);
  if (members.empty()) return 0;
  return kNearMatch * mean_member_score(members, value, [&](std::size_t i, const Value& member) {
           return similarity(*members[i].second, member);
         });
}

struct Match {
  std::size_t option = 0;
  double plausibility = 0;
};

Match best_option(const SpaceNode& choice, const Value& value);

// Returns a score from 0 to 1 for how plausible it is that the value was drawn from the node.
double plausibility_of(const SpaceNode& node, const Value& value) {
  switch (node.kind) {
    case Kind::kConstant:
      return similarity(node.value, value);
    case Kind::kSample:
      if (node.domain->contains(value)) return 0.95;
      return value.is_number() ? 0.25 : 0;
    case Kind::kComputed:
      return 0.5;
    case Kind::kContainer: {
      const Members members = children_of(node.value);
      return mean_member_score(members, value, [&](std::size_t i, const Value& member) {
        const auto varying = std::ranges::find(node.positions, i);
        if (varying == node.positions.end()) return similarity(*members[i].second, member);
        return plausibility_of(
            node.children[static_cast<std::size_t>(varying - node.positions.begin())], member);
      });
    }
    default:
      return best_option(node, value).plausibility;
  }
}

Match best_option(const SpaceNode& choice, const Value& value) {
  if (!choice.constant_options.empty()) {
    const auto same = choice.constant_options.find(to_json(value));
    if (same != choice.constant_options.end()) return {same->second, 1};
  }
  Match best;
  for (std::size_t i = 0; i < choice.children.size() && best.plausibility < 1; ++i) {
    const double plausibility = plausibility_of(choice.children[i], value);
    if (plausibility > best.plausibility) best = {i, plausibility};
  }
  return best;
}

}  // namespace

Cube::Cube(const Value& space) {
  std::vector<std::string> varying;
  root_ = std::make_unique<SpaceNode>(space, "", varying);
  assign_axes(*root_, std::nullopt);
}

Cube::~Cube() = default;

void Cube::assign_axes(SpaceNode& node, const std::optional<Axis::Condition>& condition) {
  const bool choice = node.kind == Kind::kChoice;
  if (node.kind == Kind::kGrid && !first_grid_) first_grid_ = node.path;
  if (choice || node.domain) {
    node.axis = axes_.size();
    axes_.push_back(choice ? axis_of_choice(node.children) : node.domain->axis());
    axes_.back().condition = condition;
    paths_.push_back(node.path);
  }
  for (std::size_t i = 0; i < node.children.size(); ++i) {
    if (choice && node.children.size() > kMaxScannedOptions &&
        node.children[i].kind == Kind::kConstant) {
      node.constant_options.emplace(to_json(node.children[i].value), i);
    }
    assign_axes(node.children[i],
                choice ? Axis::Condition{node.axis, static_cast<double>(i)} : condition);
  }
}

std::size_t Cube::grid_points() const { return root_->points; }

void Cube::require_no_grid(std::string_view searcher) const {
  if (!first_grid_) return;
  refuse("{} picks every value itself, so '{}' cannot be a grid_search. Use choice.", searcher,
         *first_grid_);
}

Value Cube::config(const Point& point, std::size_t grid_point, const Random& random) const {
  return root_->resolve(grid_point, random, point);
}

Cube::Point Cube::locate(const Value& config) const {
  Point point(axes_.size(), NAN);
  locate(*root_, config, point);
  return point;
}

void Cube::locate(const SpaceNode& node, const Value& value, Point& point) const {
  if (node.domain) {
    point[node.axis] = node.domain->coordinate_of(value).value_or(NAN);
  } else if (node.kind == Kind::kChoice) {
    const Match match = best_option(node, value);
    if (match.plausibility == 0) return;
    point[node.axis] = axes_[node.axis].middle_of(static_cast<double>(match.option));
    locate(node.children[match.option], value, point);
  } else if (node.kind == Kind::kContainer) {
    const Members wanted = children_of(node.value);
    const Members given = children_of(value);
    for (std::size_t i = 0; i < node.children.size(); ++i) {
      const std::size_t position = node.positions[i];
      const Value* member = find_member(given, wanted[position].first, position);
      if (member != nullptr) locate(node.children[i], *member, point);
    }
  }
}

void Cube::canonicalize(Point& point) const {
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const auto& condition = axes_[i].condition;
    // NaN equals no level, so the parameters inside an absent choice become absent too.
    const bool chosen =
        !condition || point[condition->axis] == axes_[condition->axis].middle_of(condition->level);
    point[i] = chosen ? axes_[i].snap(point[i]) : NAN;
  }
}

void Cube::advance(Point& point, Random& random) const {
  bool carry = true;
  for (std::size_t i = axes_.size(); i-- > 0;) {
    const Axis& axis = axes_[i];
    if (!axis.is_discrete()) {
      point[i] = random.unit();
    } else if (std::isnan(point[i])) {
      point[i] = 0;
    } else if (carry) {
      const double next = axis.level_at(point[i]) + 1;
      carry = next >= axis.levels;
      point[i] = axis.middle_of(carry ? 0 : next);
    }
  }
  canonicalize(point);
}

}  // namespace waypost
