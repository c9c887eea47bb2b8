// One way of solving with the matrix of an implicit method's Newton iteration,
//
//   M = I - gamma J,
//
// where J is the derivative of the rates of the model's states by those states. A system's further rows do
// not feed back or do not move, so they need no solve. A partial derivative that is not finite counts as
// zero. In the row of a constraint, I has a zero.
#pragma once

#include <memory>

#include "src/backend/workspace.hpp"
#include "src/linear/sides.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

/// The equations that J is the derivative of. The system and the workspace must outlive what is made of them.
struct StageEquations {
  static StageEquations of_rates(const System& system, Workspace& workspace);
  static StageEquations of_residual(const System& system, Workspace& workspace);

  int size() const { return static_cast<int>(mass.size()); }

  const System& system;
  Workspace& workspace;
  std::vector<Expr> states, rates;
  std::vector<double> mass;  ///< The diagonal of I.
};

/// Where J is taken. `y` has all rows of the system, and like `context` a column for each lane.
struct Points {
  int lanes;
  const double *t, *y, *context;
};

/// It has one M for each lane.
class LinearSystem {
 public:
  virtual ~LinearSystem() = default;

  /// Never `automatic`.
  virtual LinearSolver kind() const = 0;
  /// Whether taking J and factorising cost more than several solves and products with J.
  virtual bool is_costly() const = 0;

  virtual void linearise(const Points& points) = 0;
  /// Makes a lane's M ready for solves. J is kept, so this may be repeated with another gamma, of either
  /// sign.
  virtual void factor(int lane, double gamma) = 0;
  /// x = M^-1 x, or the same with M transposed. An iterative solver reduces the residual by the factor
  /// `accuracy`. Where that fails, or M is singular, x is not finite; but zeros always stay zeros.
  virtual void solve(int lane, Sides x, bool transposed, double accuracy) = 0;
};

/// Finds the pattern of J, and prepares what Options::linear_solver asks for. `rough` may be null. Otherwise
/// it is the M of nearly the same equations, which the caller keeps factorised, and which can precondition
/// this.
std::unique_ptr<LinearSystem> linear_system(const StageEquations& equations, const Options& options,
                                            LinearSystem* rough = nullptr);

}  // namespace costate::detail
