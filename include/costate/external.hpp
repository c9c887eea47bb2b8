// An external call puts code that cannot be written as expressions, such as a Fortran routine, into a model.
#pragma once

#include <costate/expr.hpp>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace costate {

/// Your own CPU routine y = f(x), to be called in a model's equations or in a loss. Its derivatives come from
/// `jacobian` or `vjp`, or with neither from finite differences of `value`.
///
/// Each function returns false where it cannot be evaluated. Its result is then NaN, so the solver tries a
/// shorter step. It never gets a number that is not finite, and what it throws reaches your call of costate.
struct External {
  using In = std::span<const double>;
  using Out = std::span<double>;
  struct Entry {
    int output = 0, input = 0;
  };

  std::string name;  ///< For messages.
  int inputs = 1, outputs = 1;
  std::function<bool(In x, Out y)> value{};
  /// Writes df/dx over zeros: a row for each output, or with a `pattern` its entries in that order.
  std::function<bool(In x, Out dydx_by_rows)> jacobian{};
  /// Writes (df/dx)' y_cotangent over zeros.
  std::function<bool(In x, In y_cotangent, Out x_cotangent)> vjp{};
  /// The entries of df/dx that can differ from zero. Empty means all.
  std::vector<Entry> pattern{};
  /// The typical size of all inputs, or of each. It fixes the step of finite differences at
  /// 1.5e-5 max(|x|, scale). Empty means that steps are searched for, which can take further calls.
  std::vector<double> scale{};

  /// Maps a vector to a vector, or each row of a matrix to a row. The result has the precision and the device
  /// of the input. It holds a copy of this struct, so what the functions refer to must outlive the model.
  Expr operator()(const Expr& input) const;
  Expr operator()(std::initializer_list<Expr> parts) const { return (*this)(concat(parts)); }
};

}  // namespace costate
