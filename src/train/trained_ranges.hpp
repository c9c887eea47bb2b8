// The range of inputs in which a fit has trained its networks.
#pragma once

#include <costate/train.hpp>

namespace costate::detail {

/// Solves once more, for a sample of the members and at many times, and gives the fit's parameters the range
/// of each network that is not frozen.
void find_trained_ranges(const Objective& objective, Fit& fit);

}  // namespace costate::detail
