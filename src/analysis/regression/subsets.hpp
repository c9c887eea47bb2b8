// Linear least squares with few columns.
#pragma once

#include <span>
#include <vector>

namespace costate::detail {

struct Subset {
  std::vector<int> columns;  ///< In increasing order.
  std::vector<double> coefficients;
};

/// For each size from 0 to `most`, up to `count` sets of columns that fit `target` best, the best first. No
/// set has dependent columns, so the list may end early. The order does not depend on the columns' scales.
///
/// The sets of one size extend the best thousand of the last, so for up to 45 columns those of three are
/// exact.
std::vector<std::vector<Subset>> best_subsets(std::span<const std::vector<double>> columns,
                                              std::span<const double> target, int most, std::size_t count);

}  // namespace costate::detail
