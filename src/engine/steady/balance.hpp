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

 private:
  std::size_t size_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Workspace workspace_{std::make_shared<Layout>(std::vector<Block>())};
  std::optional<Program> rates_, root_, pullback_;  // The last two only if the pattern allows a root.
};

}  // namespace costate::detail
