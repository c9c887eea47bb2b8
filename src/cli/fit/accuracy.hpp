// Whether the solver's own error matters to a fit.
#pragma once

#include "src/cli/problem.hpp"

namespace costate::cli {

struct Accuracy {
  /// The root mean square error of the predictions over that of the data, in the worst column; with a
  /// logarithmic loss, that of their logarithms.
  double error = 0;
  /// It is under a thousandth of the residuals, or for nearly exact data under a millionth of those.
  bool is_enough = true;
};

/// Compares the predictions with those of much tighter solves.
Accuracy accuracy(const Problem& problem, const Parameters& parameters, const Batch& fitted);

/// Divides the tolerances by 100. False if the steps are fixed, or the numbers have no more digits.
bool tighten(Problem& problem);

}  // namespace costate::cli
