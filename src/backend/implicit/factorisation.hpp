// The LU factors of a matrix that Op::solve or Op::root works with, dense or sparse as suits its pattern.
#pragma once

#include "src/linear/sparse_factors.hpp"

namespace costate::detail {

class Factorisation {
 public:
  /// The pattern is square and has its whole diagonal. It must outlive this.
  explicit Factorisation(const Pattern& pattern);

  /// It keeps the factors if the entries are those of the call before, as they are for a value and its
  /// tangents.
  void factor(Side entries);
  /// If the matrix is singular, x is not finite; but zeros always stay zeros.
  void solve(Sides x, bool transposed);

  /// Op::solve on the interpreter's arrays, whose lanes are contiguous. `size` is that of one lane's result.
  void run(std::size_t size, std::size_t lanes, bool transposed, double* entries, const double* b, double* x);

 private:
  const Pattern& pattern_;
  std::optional<SparseFactors> sparse_;
  std::vector<double> entries_, dense_, work_;
  std::vector<int> pivots_;
  std::vector<Side> sides_;
  bool is_ready_ = false;
};

}  // namespace costate::detail
