// Op::root, the z at which a residual r(z, a) is zero, which Newton's method finds from a guess. The node's
// operands are the guess and the arguments a. Its derivative is implicit,
//
//   dz = -(dr/dz)^-1 (dr/da) da,
//
// and is made of ordinary nodes, so it can be differentiated again.
#pragma once

#include "src/graph/analysis/matching.hpp"
#include "src/graph/linear_solve.hpp"

namespace costate::detail {

/// The residual, in a graph of its own, which is wholly in double on the host. No transformation of the graph
/// that uses it looks inside.
struct RootEquations {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  Expr unknown, arguments;  ///< Leaves.
  Expr residual;            ///< Its entries are in such an order that the Jacobian has a whole diagonal.
  /// A bound on its rounding error, over the precision. Then for each unknown a number that changes with the
  /// sign of any denominator that reads it.
  Expr rounding;
  ExprMatrix jacobian;      ///< By the unknown.
  Expr direction, tangent;  ///< A leaf like the arguments, and the residual's tangent along that.
  Expr weights, cotangent;  ///< A leaf like the residual, and what that passes to the arguments.
};

/// `residual` is a function of the leaf `unknown`, with as many entries. Throws if it cannot determine them.
Expr root_of(const Expr& residual, const Expr& unknown, const Expr& guess);

/// The rules of derivatives.cpp for the arguments of a node y of this operation. The guess has no derivative.
Expr root_tangent(const Expr& y, const Expr& d);
Expr root_cotangent(const Expr& y, const Expr& d);

}  // namespace costate::detail
