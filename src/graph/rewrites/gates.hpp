// A term that is switched on by a factor, as in (t > lag) * sqrt(t - lag), is meant to be zero while that
// factor is, even if the rest overflows or is not defined there. Such products are made choices.
#pragma once

#include <span>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

std::vector<Expr> with_gates_as_choices(std::span<const Expr> exprs);

}  // namespace costate::detail
