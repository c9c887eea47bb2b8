// Interval arithmetic, as expressions of the same graph. Ends are not rounded outward: the enclosures steer
// step sizes, and prove nothing.
#pragma once

#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// Encloses each entry of a value.
struct Interval {
  Expr low, high;

  bool is_point() const { return same(low, high); }
  Expr width() const { return is_point() ? 0 : high - low; }
  /// The least and the largest magnitude.
  Expr nearest() const { return is_point() ? abs(low) : relu(max(low, -high)); }
  Expr farthest() const { return is_point() ? abs(low) : max(-low, high); }
};

/// The values of the node y, where its operands lie in these intervals. It takes no external call and no
/// jump, and the condition of a `select` must be a point. What is outside the domain of y is left out.
Interval enclose(const Expr& y, const std::vector<Interval>& operands);

Interval reciprocal(const Interval& a);

}  // namespace costate::detail
