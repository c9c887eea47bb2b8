// How well a model's predictions meet the data.
#pragma once

#include "src/cli/problem.hpp"

namespace costate::cli {

/// Of one of Study::comparisons.
struct Score {
  /// For each row, group after group. A residual is the measured value less the predicted one, after any
  /// logarithm, and NaN where nothing is compared.
  std::vector<double> predicted, residuals;
  std::size_t cells = 0;
  std::size_t unreached = 0;  ///< Cells with a value but no prediction, as after a stop.
  double scatter = 0;         ///< The root mean square of the residuals, each over its standard deviation.
  double rmse = 0;            ///< In the unit of the data.
  double explained = 0;       ///< The share of the variance, after any logarithm. NaN if there is none.
  double correlation = 0;     ///< Of each residual with the next in time.
};

/// Of a matrix that is given row after row.
std::vector<double> column(const std::vector<double>& rows, std::size_t index, std::size_t width);

/// `fitted` is the study's batch, or that of a Fit.
std::vector<Score> score(const Problem& problem, const Parameters& parameters, const Batch& fitted);
/// The same by another copy of the model, with other options.
std::vector<Score> score(const Problem& problem, const Parameters& parameters, const Batch& fitted,
                         const Model& model, const Options& options);

}  // namespace costate::cli
