// A state may come to rest where a difference under a root reaches zero, as in sqrt(h - outlet).
//
// Within a margin of some tolerances beyond, the root is zero. And within a fifth of a tolerance before, it
// fades, so that the state arrives smoothly and its tangent with it.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

/// `moving` are the leaves that change between events, with time first. `distances`, if given, gets for each
/// root how far it is from the end of its fading, or zero beyond.
std::vector<Expr> with_margins_under_roots(const std::vector<Expr>& exprs, std::span<const Expr> moving,
                                           double rtol, std::vector<Expr>* distances = nullptr);

}  // namespace costate::detail
