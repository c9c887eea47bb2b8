// Op::solve, x = A^-1 b, for a matrix whose entries are expressions. Its derivative is implicit,
//
//   dx = A^-1 (db - dA x),
//
// so nothing differentiates the elimination, and its pivots are no switches of the model.
#pragma once

#include "src/graph/analysis/sparsity.hpp"

namespace costate::detail {

/// A matrix of expressions in double on the host.
struct ExprMatrix {
  static ExprMatrix dense(const Expr& matrix);
  /// The derivative of a vector by a leaf, from one jvp for each colour of `pattern`.
  static ExprMatrix jacobian(const Expr& output, const Expr& input, Pattern pattern);

  /// The product with the columns of x, or that of the transpose.
  Expr times(const Expr& x, bool transposed = false) const;

  std::shared_ptr<const Pattern> pattern;
  Expr entries;  ///< In the order of the pattern.
};

/// The pattern of that derivative, which is full where it is dense.
Pattern whole_pattern(const Expr& output, const Expr& input);

/// The matrix must be square, and its pattern have the whole diagonal.
Expr solve_with(const ExprMatrix& a, const Expr& b, bool transposed = false);

/// The rules of derivatives.cpp, for a node y of this operation.
Expr solve_tangent(const Expr& y, const Expr& of_entries, const Expr& of_b);
Expr solve_cotangent(const Expr& y, int index, const Expr& d);

}  // namespace costate::detail
