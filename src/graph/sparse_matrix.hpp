// The constant sparse matrices of a graph. Slices and gathers are such matrices too, with a single 1 in each
// row, and the transpose gives their adjoint.
#pragma once

#include <costate/expr.hpp>
#include <vector>

namespace costate::detail {

/// A constant sparse matrix in compressed rows, or with `values` alone the entries of a constant array.
struct SparseMatrix {
  int columns = 0;
  std::vector<int> starts;     ///< Row r holds entries starts[r] to starts[r + 1].
  std::vector<int> indices;    ///< The column of each entry.
  std::vector<double> values;  ///< Empty if all are 1.

  static SparseMatrix gather(std::vector<int> indices, int columns);
  static SparseMatrix range(int first, int count, int columns);
  static SparseMatrix from_entries(int rows, int columns, const std::vector<SparseEntry>& entries);

  int rows() const { return static_cast<int>(starts.size()) - 1; }
  std::vector<SparseEntry> entries() const;
  SparseMatrix transposed() const;
  SparseMatrix absolute() const;
  /// Each row copies one entry.
  bool is_gather() const;
  /// The rows copy consecutive entries.
  bool is_range() const;
  bool operator==(const SparseMatrix&) const = default;
};

}  // namespace costate::detail
