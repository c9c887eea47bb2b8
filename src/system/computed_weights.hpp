// A layer may multiply by a matrix that is computed from parameters, such as softplus(W), or W times a mask.
// Going back through that computation in each lane of each stage would cost far more than the layer itself.
// But it is the same in all of them, so an adjoint sums the matrix's cotangent as it does a parameter's, and
// takes the sum back to the parameters once.
#pragma once

#include "src/system/system.hpp"

namespace costate::detail {

/// The matrices of the right-hand side that are large enough to repay it.
std::vector<Expr> computed_weights_of(const System& system);

/// From the sums to the parameters. It is meant for one lane.
struct ComputedWeightsPullback {
  explicit ComputedWeightsPullback(const System& system);

  std::vector<Expr> sums;  ///< An input for each of System::computed_weights.
  std::vector<ParameterCotangent> gradients;
};

}  // namespace costate::detail
