// Second derivatives of a steady state that depends on the way there, which are those of the solve.
#pragma once

#include <costate/external.hpp>

#include "src/engine/engine.hpp"

namespace costate::detail {

class SolveCurvature {
 public:
  /// It adds to the relaxation's graph.
  SolveCurvature(Model relaxation, const Options& options);

  /// `both` is the relaxation's parameters, and then a direction. This is the Hessian of the sum of the
  /// states at `time` times `weights`, times that direction. False if the solve fails.
  bool product(double time, External::In both, External::In weights, External::Out result);

 private:
  Model model_;
  Expr weights_;
  std::optional<Engine> engine_;
};

}  // namespace costate::detail
