// Derivatives as expressions, for equations such as Hamilton's. They pass through networks, nest, and are
// differentiated in their turn by every sensitivity mode.
//
// Each is a partial derivative by `x`, with all other symbols held fixed. `x` is made of the entries of
// states, parameters, time or other symbols, such as `concat({q, p})` or `slice(y, 0, 2)`; or it is a
// `variable`.
#pragma once

#include <costate/expr.hpp>

namespace costate {

/// The same value, as something to differentiate by. Only what is computed from the result counts as a
/// function of it.
Expr variable(const Expr& value);

/// The gradient of one number. It has the shape of `x`.
Expr grad(const Expr& scalar, const Expr& x);
/// The change of `f` along a direction that has the shape of `x`.
Expr jvp(const Expr& f, const Expr& x, const Expr& direction);
/// The gradient of the sum of `weights * f`, with the weights held fixed.
Expr vjp(const Expr& f, const Expr& x, const Expr& weights);
/// A row for each entry of `f`, and a column for each entry of `x`.
Expr jacobian(const Expr& f, const Expr& x);
Expr hessian(const Expr& scalar, const Expr& x);

/// The trace of the Jacobian. Unless that is sparse, it costs about one evaluation of `f` for each entry.
Expr divergence(const Expr& f, const Expr& x);
/// Hutchinson's estimate of it, which costs about one. `noise` is a Model::noise with the shape of `x`.
Expr divergence(const Expr& f, const Expr& x, const Expr& noise);

}  // namespace costate
