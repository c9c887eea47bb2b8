// The Hessian of a loss, and the covariance of a fit, have a row and a column for each fitted value.
#pragma once

#include <costate/parameters.hpp>
#include <string_view>
#include <vector>

namespace costate {

/// A symmetric matrix over the entries of the parameters that are not frozen. A parameter that the batch sets
/// has those of all members, one after the other.
struct ParameterMatrix {
  std::vector<Block> blocks;   ///< Each with its first row as its offset.
  std::vector<double> values;  ///< Row by row.

  /// The number of rows.
  std::size_t size() const { return blocks.empty() ? 0 : blocks.back().offset + blocks.back().size; }
  /// The entry for entry i of one parameter and entry j of another.
  double operator()(std::string_view row, std::string_view column, std::size_t i = 0,
                    std::size_t j = 0) const;

  /// Of the Hessian of a negative log-likelihood, this is the covariance. A direction counts as flat if it
  /// has less than the share `flat` of the curvature on the diagonal. A value that such a direction moves is
  /// not determined: it has infinity on the diagonal, and NaN beside it.
  ParameterMatrix inverse(double flat = 1e-5) const;
};

}  // namespace costate
