// Quotients that are 0 / 0 at one point, but smooth there, such as z / (exp(z) - 1) in the gates of a nerve,
// (1 - exp(-k t)) / k and sin(z) / z. Near that point the common factor is cancelled, and a series stands for
// what is left. That also keeps the digits that the written form loses beside the point.
#pragma once

#include <span>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The result has comparisons across which nothing jumps, so it must not be searched for switches.
std::vector<Expr> without_removable_singularities(std::span<const Expr> exprs);

}  // namespace costate::detail
