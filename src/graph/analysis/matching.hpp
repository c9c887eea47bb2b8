// Which equation can determine which unknown, from the pattern of a Jacobian alone.
#pragma once

#include "src/graph/analysis/sparsity.hpp"

namespace costate::detail {

/// As many pairs of a row and a column with an entry as there can be, with none used twice. If some are left
/// over, the matrix is singular whatever its entries are.
struct Matching {
  explicit Matching(const Pattern& pattern);

  std::vector<int> row_of_column;  ///< -1 for one that has none.
  /// The first row that is left over, and those that compete with it for their columns. Or none.
  std::vector<int> overdetermined;
};

/// Numbers the sets of rows and columns that entries connect, in the order of their first rows. A column
/// with no entry has -1.
struct Components {
  explicit Components(const Pattern& pattern);

  int count = 0;
  std::vector<int> of_row, of_column;
};

}  // namespace costate::detail
