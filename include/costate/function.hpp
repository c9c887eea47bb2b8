// Evaluates a model's expressions and their derivatives without solving anything, for a program that has an
// integrator of its own.
#pragma once

#include <costate/array_view.hpp>
#include <costate/model.hpp>

namespace costate {

/// A model's right-hand side, a network or any other expression as a plain function y = f(t, x) on your
/// arrays, for one cell or for many at once. Once it has met a number of cells, a call on the CPU allocates
/// nothing. Use one for each thread.
///
/// Nothing is solved, so events play no part, and a number that is not finite is passed on like any other.
/// If the arrays lie on a GPU, all of the function runs there, and has finished when the call returns.
class Function {
 public:
  using In = ArrayView<const double>;
  using Out = ArrayView<double>;

  /// The right-hand side: x is the state vector and y its derivative.
  explicit Function(const Model& model);
  /// x is the entries of `inputs`, which are states, parameters, constants, features, data or inputs.
  Function(const Model& model, const std::vector<Expr>& inputs, const Expr& output);
  Function(Function&&) noexcept;
  Function& operator=(Function&&) noexcept;
  ~Function();

  /// The entries of x and of y, for one cell.
  std::size_t inputs() const;
  std::size_t outputs() const;

  /// Takes a copy. Until then it has the declared values.
  void set_parameters(const Parameters& parameters);

  void operator()(double t, const In& x, const Out& y);
  /// The pullback: x_cotangent = (df/dx)' y_cotangent. If `gradient` is given, (df/dp)' y_cotangent of all
  /// cells is added to it.
  void vjp(double t, const In& x, const In& y_cotangent, const Out& x_cotangent,
           Parameters* gradient = nullptr);
  /// dy = (df/dx) dx
  void jvp(double t, const In& x, const In& dx, const Out& dy);
  /// df/dx of one cell, on the CPU. The columns of the matrix are the cells of `dydx_by_columns`.
  void jacobian(double t, const In& x, const Out& dydx_by_columns);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace costate
