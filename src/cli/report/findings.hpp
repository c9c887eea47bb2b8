// All that a fit reports, in whichever form.
#pragma once

#include "src/cli/fit/strategy.hpp"
#include "src/cli/report/scores.hpp"

namespace costate::cli {

/// One fitted number, outside the networks.
struct Estimate {
  std::string parameter, name;       ///< "A" and "A[2]"
  std::size_t entry;                 ///< 2
  std::optional<std::size_t> group;  ///< None if it is shared.
  std::string label;                 ///< With the group's name.
  double start, value;
  double error;        ///< Infinite if the data cannot determine it, and NaN if it is not known.
  std::string remark;  ///< Why not to trust it.
};

/// A problem's data beside the fitted model.
struct Assessment {
  const Problem& problem;
  Parameters parameters;  ///< On the CPU.
  Batch batch;
  double loss;  ///< Infinite if the solve fails, as it may on test data.
  std::vector<Score> scores;
};

struct Findings {
  /// `test` is null, or the test data with the values of the fit.
  Findings(const Problem& problem, Search found, const Problem* test);

  /// The lines for a terminal.
  std::string text() const;
  std::string parameters_csv() const;
  /// The command line that gave them.
  std::string command() const;

  Search search;
  Assessment training;
  std::optional<Assessment> test;
  std::vector<Estimate> estimates;
  std::vector<std::string> warnings;
  bool is_poor = false;  ///< It misses most of a column's variance.
};

/// A row for each cell that was compared.
std::string predictions_csv(const Assessment& assessment);

}  // namespace costate::cli
