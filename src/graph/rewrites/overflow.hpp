// Forms in which an exponential overflows although the whole has a finite limit, such as exp(x) / (1 +
// exp(x)) and log(1 + exp(x)). They are replaced by equal forms as their nodes are made.
#pragma once

#include <optional>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// An elementwise operation in a form that does not overflow, if it is one of those.
std::optional<Expr> without_overflow(Op op, const std::vector<Expr>& operands);

}  // namespace costate::detail
