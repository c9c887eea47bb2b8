// Runs the function of a CustomLayer: once to learn which arrays it needs, and then for each use.
#pragma once

#include <costate/layers.hpp>
#include <span>

#include "src/model/layers/blueprint.hpp"

namespace costate::detail {

/// A custom layer at its place in a network.
struct CustomUse {
  /// Appends its arrays, and gives the extents of one row of its result.
  std::vector<int> declare(std::vector<Blueprint::Slot>& slots) const;
  /// Maps each row of `x`. `own` and `output` are what `declare` found, and `values` begins with those
  /// arrays.
  Expr apply(const Expr& x, const std::vector<Blueprint::Slot>& own, std::span<const Expr> values,
             const std::vector<int>& output) const;

  CustomLayer layer;
  std::string where;       ///< For messages.
  std::string prefix;      ///< Of its arrays' names.
  std::vector<int> input;  ///< The extents of one row.
};

/// The leaky relu.
inline Expr leaky(const Expr& x, double slope) { return slope * x + (1 - slope) * relu(x); }

}  // namespace costate::detail
