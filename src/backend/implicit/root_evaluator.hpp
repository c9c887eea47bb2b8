// Runs Op::root for the interpreter, lane by lane. It gives `RootFinder` the equations, as programs of their
// own.
#pragma once

#include "src/backend/implicit/factorisation.hpp"
#include "src/backend/program.hpp"
#include "src/graph/root.hpp"

namespace costate::detail {

class RootEvaluator {
 public:
  /// With `is_hot`, it is called so often that its programs are worth compiling.
  RootEvaluator(const RootEquations& equations, Workspace& workspace, bool is_hot);

  /// The arrays are the interpreter's, with lanes contiguous. It remembers the latest root, since the
  /// tangents of one state are adjacent lanes.
  void run(std::size_t lanes, const double* guess, const double* arguments, double* roots);

 private:
  struct Iteration;

  Program residual_, jacobian_;
  Factorisation factors_;
  std::vector<double> given_;  // The guess, then the arguments.
  std::vector<double> root_, entries_, work_;
};

}  // namespace costate::detail
