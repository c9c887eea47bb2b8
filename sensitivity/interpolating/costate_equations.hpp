// What the interpolating adjoint solves, on the host and on a GPU. The costate obeys
//
//   lambda' = -(df/dy)' lambda,
//
// backward along the stored solution. It jumps by the cotangent of each output, and goes back through each
// event. Then
//
//   dL/dy0 = lambda(t0),   dL/dp = integral of (df/dp)' lambda dt.
//
// The integral is no part of the backward state: it is a Gauss quadrature over the accepted steps, done many
// nodes at a time. Steps must suit it all the same, so the state carries its projection on one random
// direction for each parameter array. For a scalar parameter that is its whole gradient.
#pragma once

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

struct CostateEquations {
  /// Without `has_factors`, the seeds' context is the sizes themselves; see `probe_seeds`.
  CostateEquations(const System& system, std::uint64_t seed, bool has_factors);

  /// Both take time, state, context and costate. The first also takes the seeds' context, after its own.
  Signature backward, quadrature;
  std::vector<double> factors;
};

/// Cotangents are scaled so that the least significant state's are of size 1, which gives `atol` a meaning.
/// With an automatic one, they count times their state, and each row's tolerance is divided by that state's
/// peak.
Stepping backward_stepping(const PreparedModel& prepared, int rows);

/// The least share of the largest costate that the tolerance may be measured against.
double least_share(const System& system, double atol);

/// The smallest of some sizes that is not zero, or a share of the largest if that is more.
double least_significant(std::span<const double> sizes, double share);

/// Steps are about as long as the solve's, so one that falls just short of the next stop would leave a
/// sliver. A sliver also makes the controller cautious for the step after it, and then every piece takes
/// two.
void reach_for_stop(LaneControl& control, const Stepping& stepping, double distance);

}  // namespace costate::detail
