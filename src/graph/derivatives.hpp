// Differentiation as a transformation of the graph. Both directions return expressions in the same graph,
// so they share nodes with the function they differentiate, and they nest.
#pragma once

#include <span>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The tangent of one node, given the tangents d of its operands.
Expr tangent_of(const Expr& y, std::vector<Expr> d);

/// The tangents of `outputs`, given those of `inputs`. In both directions an input may be any node, and then
/// counts as a leaf.
std::vector<Expr> jvp(std::span<const Expr> outputs, std::span<const Expr> inputs,
                      std::span<const Expr> tangents);

/// The cotangents of `inputs`, given those of `outputs`. They are per lane, for a parameter too:
/// summing over lanes is the runtime's work.
std::vector<Expr> vjp(std::span<const Expr> outputs, std::span<const Expr> inputs,
                      std::span<const Expr> cotangents);

/// A parameter's leaf, or one of System::computed_weights, and its cotangent in each lane.
struct ParameterCotangent {
  Expr leaf, cotangent;
};

/// One summand of a cotangent: the matrix product left' right, or with `is_product` false `left` itself.
/// The factors of a product have the same number of rows, so lanes can be stacked as further rows.
struct Term {
  Expr left, right;
  bool is_product = false;
};

/// Splits a parameter's cotangent so that a weight gradient need not be formed lane by lane.
std::vector<Term> terms_of(const Expr& cotangent);

}  // namespace costate::detail
