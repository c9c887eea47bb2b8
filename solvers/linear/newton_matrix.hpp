// The matrix of an implicit method's Newton iteration,
//
//   M = I - gamma J,
//
// where J is the derivative of the rates of the model's states by those states. A system's further rows do
// not feed back or do not move, so they need no solve. A partial derivative that is not finite counts as
// zero.
#pragma once

#include <memory>

#include "src/backend/workspace.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

/// Right-hand sides of a linear system. Entry `row` of one is at data[row * row_stride + column * stride].
struct Sides {
  double* data;
  std::size_t row_stride;
  int columns = 1;
  std::size_t stride = 1;
};

/// The fraction by which an iterative solver reduces the residual in a step of Newton's iteration.
constexpr double newton_accuracy = 1e-3;

/// One M for each lane.
class NewtonMatrix {
 public:
  virtual ~NewtonMatrix() = default;

  /// Never `automatic`.
  virtual LinearSolver kind() const = 0;

  /// Takes J at these points. `y` has all rows of the system, and like `context` a column for each lane.
  virtual void linearise(int lanes, const double* t, const double* y, const double* context) = 0;
  /// Makes a lane's M ready for solves. J is kept, so this may be repeated with another gamma, of either
  /// sign.
  virtual void factor(int lane, double gamma) = 0;
  /// x = M^-1 x, or the same with M transposed. An iterative solver reduces the residual by the factor
  /// `accuracy`. Where that fails, or M is singular, x is not finite; but zeros always stay zeros.
  virtual void solve(int lane, Sides x, bool transposed, double accuracy) = 0;
};

/// Finds the pattern of J, and prepares what Options::linear_solver asks for. The system and the workspace
/// must outlive the result.
std::unique_ptr<NewtonMatrix> newton_matrix(const System& system, const Options& options,
                                            Workspace& workspace);

}  // namespace costate::detail
