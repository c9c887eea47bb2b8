// The equations of a Relaxation at rest, f(y, x) = 0, where x is the vector of its arguments. Where they
// determine y, Newton's method refines what a solve has found, and the derivative is implicit: dy =
// -(df/dy)^-1 (df/dx) dx.
#pragma once

#include <optional>

#include "src/backend/program.hpp"
#include "src/engine/steady/relaxation.hpp"

namespace costate::detail {

class Balance {
 public:
  using Vector = std::vector<double>;

  explicit Balance(const Relaxation& relaxation);

  // `t` is the relaxation's time, and `sizes` has a positive size for each state.

  /// About the largest rate at which anything changes near y.
  double fastest_rate(const double* x, const double* y, const double* sizes);
  /// The root near y. Nothing unless that is isolated, so that a change of the states dies away within `t`.
  std::optional<Vector> refined(double t, const double* x, const double* y, const double* sizes);
  /// At such a root.
  void pull_back(double t, const double* x, const double* y, const double* cotangent, double* result);
  /// The root's tangent, for `both`, which is x followed by a direction; and the pullback of that to `both`.
  void push_forward(double t, const double* both, const double* y, double* tangent);
  void pull_back_tangent(double t, const double* both, const double* y, const double* cotangent,
                         double* result);

 private:
  void prepare_tangent();

  std::size_t size_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Workspace workspace_{std::make_shared<Layout>(std::vector<Block>())};
  std::optional<Program> rates_, root_, pullback_;     // The last two only if the pattern allows a root.
  std::optional<Program> tangent_, tangent_pullback_;  // Made on first use.
  std::vector<Expr> leaves_;                           // t, x and y.
  Expr found_;                                         // The root, as a function of those.
};

}  // namespace costate::detail
