// The matrix of Newton's iteration, as the steppers and the adjoints use it; see linear_system.hpp.
//
// The iteration converges to the same point with any matrix that is close enough. So a *rough* one leaves out
// the terms that would fill it and are seldom stiff; see src/system/stiff_terms.hpp. A member whose
// iterations keep failing with that one asks for the *whole* one.
#pragma once

#include "solvers/linear/linear_system.hpp"

namespace costate::detail {

/// The fraction by which an iterative solver reduces the residual in a step of Newton's iteration.
constexpr double newton_accuracy = 1e-3;

/// Those of the rough matrix. They may be the whole ones.
StageEquations rough_equations(const StageEquations& equations, const Options& options);

class NewtonMatrix {
 public:
  NewtonMatrix(StageEquations equations, const Options& options);

  const StageEquations& equations() const { return equations_; }
  /// That of the rough matrix, if there is one.
  LinearSolver kind() const { return first_->kind(); }
  /// Whether it is better to iterate with the factors that are there than to make new ones.
  bool is_costly() const { return is_rough_ || first_->is_costly(); }
  /// BDF keeps its matrix for many steps, and so takes the whole one.
  bool suits_bdf() const { return !is_rough_ && is_costly(); }

  /// These are those of LinearSystem.
  void linearise(const Points& points);
  void factor(int lane, double gamma, bool whole);
  void solve(int lane, Sides x, bool transposed, double accuracy = newton_accuracy) {
    (uses_whole_[lane] != 0 ? whole_ : first_)->solve(lane, x, transposed, accuracy);
  }

 private:
  StageEquations equations_;
  Options options_;
  bool is_rough_ = false;
  std::unique_ptr<LinearSystem> first_, whole_;  // The second is made if the first is rough, and fails.
  std::vector<char> uses_whole_;                 // For each lane.
  bool has_whole_jacobian_ = false;
  std::vector<double> t_, y_, context_;  // The latest points.
};

}  // namespace costate::detail
