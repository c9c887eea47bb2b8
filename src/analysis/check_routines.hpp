// Checks the derivatives that a user wrote for external calls, so that a wrong gradient can be traced to the
// routine that causes it.
#pragma once

#include "src/graph/routine_samples.hpp"

namespace costate::detail {

/// A sentence for each `vjp` and `jacobian` that disagrees with differences of its routine's values at the
/// sampled inputs.
std::vector<std::string> wrong_derivatives(const std::vector<RoutineSamples::Calls>& routines);

}  // namespace costate::detail
