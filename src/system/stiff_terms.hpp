// Tells which terms of a model belong in the matrix of Newton's iteration. A network couples all that it
// reads, and so would fill the matrix, but its derivative is seldom large. The user can mark terms either
// way.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The same values, but with no derivative through what is marked `nonstiff`, or through the products with
/// `weights` outside of what is marked `stiff`.
std::vector<Expr> stiff_terms(std::span<const Expr> rates, std::span<const Expr> weights);

}  // namespace costate::detail
