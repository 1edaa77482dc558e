#include "search/cube.h"

#include <algorithm>
#include <cmath>

#include "search/space_node.h"

namespace waypost {
namespace {

using Kind = SpaceNode::Kind;
using Members = std::vector<std::pair<std::string, const Value*>>;

// Three or more numbers that rise, or fall, are taken as a scale.
bool is_scale(const std::vector<SpaceNode>& options) {
  std::vector<double> numbers;
  for (const SpaceNode& option : options) {
    if (!option.value.is_number()) return false;
    numbers.push_back(option.value.number());
  }
  return numbers.size() > 2 &&
         (std::ranges::is_sorted(numbers) || std::ranges::is_sorted(numbers, std::greater()));
}

const Value* find_member(const Members& members, const std::string& label, std::size_t usual) {
  if (usual < members.size() && members[usual].first == label) return members[usual].second;
  const auto found = std::ranges::find(members, label, &Members::value_type::first);
  return found == members.end() ? nullptr : found->second;
}

// The mean of `rate(position, given member)` over the labels of both.
template <class Rate>
double rate_members(const Members& wanted, const Value& value, const Rate& rate) {
  const Members given = children_of(value);
  double total = 0;
  std::size_t labels = wanted.size() + given.size();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Value* member = find_member(given, wanted[i].first, i);
    if (member == nullptr) continue;
    // Sharing a label counts for a little, whatever is under it.
    total += 0.25 + 0.75 * rate(i, *member);
    --labels;
  }
  return total / static_cast<double>(labels);
}

// From 0 for nothing in common to 1 for the same value.
double likeness(const Value& constant, const Value& value) {
  constexpr double kNearly = 0.99;
  if (constant == value) return 1;
  if (constant.as_number()) return constant.as_number() == value.as_number() ? kNearly : 0;
  if (constant.tag() == "$object" && value.tag() == "$object") {
    return constant.payload()["repr"] == value.payload()["repr"] ? kNearly : 0;
  }
  const Members members = children_of(constant);
  if (members.empty()) return 0;
  return kNearly * rate_members(members, value, [&](std::size_t i, const Value& member) {
           return likeness(*members[i].second, member);
         });
}

struct Match {
  std::size_t option = 0;
  double fit = 0;
};

Match best_option(const SpaceNode& choice, const Value& value);

// From 0 to 1, how plausible it is that the value came from the node.
double fit_of(const SpaceNode& node, const Value& value) {
  switch (node.kind) {
    case Kind::kConstant:
      return likeness(node.value, value);
    case Kind::kSample:
      if (node.domain->contains(value)) return 0.95;
      return value.is_number() ? 0.25 : 0;
    case Kind::kComputed:
      return 0.5;
    case Kind::kContainer: {
      const Members members = children_of(node.value);
      return rate_members(members, value, [&](std::size_t i, const Value& member) {
        const auto varying = std::ranges::find(node.positions, i);
        if (varying == node.positions.end()) return likeness(*members[i].second, member);
        return fit_of(node.children[static_cast<std::size_t>(varying - node.positions.begin())],
                      member);
      });
    }
    default:
      return best_option(node, value).fit;
  }
}

Match best_option(const SpaceNode& choice, const Value& value) {
  Match best;
  for (std::size_t i = 0; i < choice.children.size() && best.fit < 1; ++i) {
    const double fit = fit_of(choice.children[i], value);
    if (fit > best.fit) best = {i, fit};
  }
  return best;
}

}  // namespace

Cube::Cube(const Value& space) {
  std::vector<std::string> varying;
  root_ = std::make_unique<SpaceNode>(space, "", varying);
  number_axes(*root_, std::nullopt);
}

Cube::~Cube() = default;

void Cube::number_axes(SpaceNode& node, const std::optional<Axis::Condition>& condition) {
  const bool choice = node.kind == Kind::kChoice;
  if (node.kind == Kind::kGrid && !first_grid_) first_grid_ = node.path;
  if (choice || node.domain) {
    node.axis = axes_.size();
    axes_.push_back(choice ? Axis::of_options(node.children.size(), is_scale(node.children))
                           : node.domain->axis());
    axes_.back().condition = condition;
  }
  for (std::size_t i = 0; i < node.children.size(); ++i) {
    number_axes(node.children[i],
                choice ? Axis::Condition{node.axis, static_cast<double>(i)} : condition);
  }
}

std::size_t Cube::grid_points() const { return root_->points; }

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
    point[node.axis] = node.domain->place_of(value).value_or(NAN);
  } else if (node.kind == Kind::kChoice) {
    const Match match = best_option(node, value);
    if (match.fit == 0) return;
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

void Cube::settle(Point& point) const {
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const auto& condition = axes_[i].condition;
    // A blank choice equals no level, which blanks everything inside it.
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
  settle(point);
}

}  // namespace waypost
