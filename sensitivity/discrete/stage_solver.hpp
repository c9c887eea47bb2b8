// Solves the linear system of an implicit stage on the way back,
//
//   (I - gamma J)' w = b,   with the exact J of that stage.
//
// A small matrix is factorised for each stage. A costly one is factorised once for a step, in its middle, and
// may be rough; each stage then refines its solution with products of its own J. A lane in which that does
// not converge quickly goes back to the first way for the rest of the step.
#pragma once

#include "sensitivity/discrete/tape.hpp"
#include "solvers/linear/newton_matrix.hpp"
#include "solvers/linear/products.hpp"
#include "solvers/nonlinear/refinement.hpp"

namespace costate::detail {

class StageSolver {
 public:
  explicit StageSolver(PreparedModel& prepared);

  /// The stages of a step must come from the last to the first. `h` has each lane's step, and `w` a column
  /// for each. Only the given lanes are solved for. Gives the work.
  Stats solve(const Tape::Entry& entry, int stage, std::span<const int> lanes, const double* h, double* w);

 private:
  /// A lane whose refinement goes on.
  struct Open {
    int lane;
    Refinement refinement{};
  };

  void factor(const Points& points, std::span<const int> lanes, bool whole);
  void refine(const Points& points, double* w);
  /// Adds a lane's correction, and tells whether it needs another.
  bool correct(Open& own, const Points& points, double* w);

  NewtonMatrix& matrix_;
  Products products_;
  double accuracy_;
  std::vector<double> gamma_, b_, correction_;
  std::vector<int> refined_, direct_;  // The lanes of the current step.
  Stats work_;
};

}  // namespace costate::detail
