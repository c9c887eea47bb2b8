// The covariance and the standard errors of a fit. docs/guide/training.md gives the formulas.
#pragma once

#include "src/train/phase_objective.hpp"

namespace costate::detail {

/// Fills them in, if the phase's optimiser gives them and the derivatives can be had. `point` has the fit's
/// unknowns.
void find_uncertainty(const Objective& objective, const Phase& phase, PhaseObjective& minimised,
                      const Parameters& point, Fit& fit);

}  // namespace costate::detail
