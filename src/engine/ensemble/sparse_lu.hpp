// Writes the factorisation of Newton's matrix for one GPU thread, entry by entry, so that it needs no loops
// and no indices. The pivots lie on the diagonal, in the order that fills in least.
#pragma once

#include <map>
#include <string>

#include "src/graph/analysis/sparsity.hpp"

namespace costate::detail {

class SparseLu {
 public:
  /// The pattern has the whole diagonal.
  explicit SparseLu(const Pattern& pattern);

  /// Of the two factors together.
  int entries() const { return static_cast<int>(places_.size()); }
  std::size_t operations() const { return operations_; }
  /// A product of the Jacobian with each colour's columns gives all its entries.
  const Pattern& colours() const { return colours_; }

  /// The functions `factor_sparse` and `solve_sparse` of solvers/drivers/kernel/model.hpp.
  std::string text() const;

 private:
  /// A pivot, with the later rows that have an entry in its column and the later columns in its row.
  struct Pivot {
    int at;
    std::vector<int> rows, columns;
  };

  int place(int row, int column) const { return places_.at({row, column}); }
  std::string factor_text() const;
  std::string solve_text(bool transposed) const;

  Pattern pattern_, colours_;
  std::map<std::pair<int, int>, int> places_;
  std::vector<Pivot> pivots_;
  std::size_t operations_ = 0;
};

}  // namespace costate::detail
