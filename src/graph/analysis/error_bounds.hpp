// How far a value can err, given how far its operands do. It is a tangent in which nothing cancels:
//
//   error(y) = sum over the operands a of |dy/da| error(a).
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// What the errors of its operands make of the error of y.
Expr inherited_error(const Expr& y, std::vector<Expr> errors);

/// The errors of `outputs`, where each node adds `own_error` to what it inherits.
std::vector<Expr> error_bounds(std::span<const Expr> outputs, const std::function<Expr(Id)>& own_error);

}  // namespace costate::detail
