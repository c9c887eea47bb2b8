// A loss is written as expressions of the model, so costate can differentiate it together with the solve.
// This header has its four terms, and the usual measures of misfit, which allow for missing data.
#pragma once

#include <costate/expr.hpp>

namespace costate {

/// The terms of a loss, as expressions of a model. The entries of an array are summed, and so are members.
struct Loss {
  /// Added at each output time. It may use data.
  Expr observed{};
  /// Integrated over each member's span, under error control.
  Expr integral{};
  /// Added once. It may use shared parameters only.
  Expr penalty{};
  /// Added at the end of each member's span, or where an event stopped it.
  Expr final{};
};

/// 1 where data is given, and 0 where Batch::set had NaN for it. For an expression, 1 in each entry that is
/// computed from no missing value.
Expr present(const Expr& data);

// Terms for Loss::observed, entry by entry. Where `measured` is missing, the term and its gradient are
// exactly zero, and the weight or sigma may be missing too. The arguments have one shape, or are scalars.

/// weight (predicted - measured)^2
Expr squared_error(const Expr& predicted, const Expr& measured, const Expr& weight = 1);
/// weight (ln predicted - ln measured)^2
Expr logarithmic_error(const Expr& predicted, const Expr& measured, const Expr& weight = 1);
/// The negative log-likelihood of normal noise: ((predicted - measured) / sigma)^2 / 2 + ln(sigma sqrt(2 pi))
Expr gaussian_nll(const Expr& predicted, const Expr& measured, const Expr& sigma);

}  // namespace costate
