// Chooses and runs the stages of a fit.
#pragma once

#include "src/cli/problem.hpp"

namespace costate::cli {

/// One way from a start to a minimum.
struct Attempt {
  std::string way;
  double loss;  ///< Infinite if it failed.
};

struct Search {
  /// That of the best attempt, with the history of all its stages.
  Fit fit;
  std::vector<Attempt> attempts;
  std::size_t best = 0;
  Choices choices;
  /// The solver's error in the predictions, relative to the data; and whether it is too small to matter.
  double error = 0;
  bool is_accurate = true;
  bool is_unmoved = false;  ///< The gradient is zero at the first guesses, which are still its values.
};

/// `checkpoints` is what the paths of checkpoints start with, or empty. The same call goes on from them.
/// It tightens the problem's tolerances if the result needs that.
Search search(Problem& problem, const std::string& checkpoints);

}  // namespace costate::cli
