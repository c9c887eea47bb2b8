// How much a standard error matters.
//
// It cannot be judged against the value, since that depends on where the parameter's scale has its zero: a
// logarithm of 0.0025 +- 0.0038 gives the rate to 1%. So it is judged by what it does to the model.
#pragma once

#include "src/cli/report/findings.hpp"

namespace costate::cli {

/// For each estimate, the relative change that one standard error makes, or zero if it has none. Where a
/// parameter enters a factor, as in 10^lg_k * y, that is the change of the factor. Otherwise, as for an
/// offset, an initial value or a lag, it is the change of a state or a prediction over the range that this
/// covers.
std::vector<double> effects_of_errors(const Assessment& fit, const std::vector<Estimate>& estimates);

}  // namespace costate::cli
