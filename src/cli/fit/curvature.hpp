// Standard errors where the loss is no sum of squares, as with fitted noise.
#pragma once

#include "src/cli/problem.hpp"

namespace costate::cli {

/// From the inverse Hessian of a negative log-likelihood, in the form of Fit::standard_errors. An entry on
/// its bound is held there, and has NaN. Empty if the loss is no likelihood, or has too many parameters.
NamedValues errors_from_curvature(const Problem& problem, Objective& objective, const Fit& fit);

}  // namespace costate::cli
