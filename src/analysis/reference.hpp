// What check_gradient and compare_sensitivities hold a gradient against, and how they measure its error.
#pragma once

#include <algorithm>
#include <cmath>
#include <costate/objective.hpp>

#include "src/model/declarations.hpp"

namespace costate::detail {

/// Options for tight solves, stage by stage. `run` had the given ones, and tells whether the model is stiff.
Options tightened(Options options, const Result& run, double rtol = 1e-12);

/// What errors are relative to, given the largest derivative times its size. At a minimum that is rounding.
inline double error_unit(double largest, double loss) {
  return std::max({largest, 1e-6 * std::abs(loss), 1e-300});
}

}  // namespace costate::detail
