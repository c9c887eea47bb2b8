// The kinds of NewtonMatrix, among which newton_matrix chooses.
#pragma once

#include "solvers/linear/entries.hpp"
#include "solvers/linear/newton_matrix.hpp"

namespace costate::detail {

/// KLU's order of elimination for a pattern, and what it expects of one factorisation.
struct Ordering {
  explicit Ordering(const Pattern& pattern);

  std::shared_ptr<void> symbolic;
  double flops, entries;
};

using Preconditioner = decltype(Options::preconditioner);

std::unique_ptr<NewtonMatrix> dense_matrix(const System& system, Workspace& workspace, Structure structure);
std::unique_ptr<NewtonMatrix> sparse_matrix(const System& system, Workspace& workspace, Structure structure,
                                            Ordering ordering);
std::unique_ptr<NewtonMatrix> gmres_matrix(const System& system, Workspace& workspace,
                                           Preconditioner preconditioner);

/// Calls `solve` on a contiguous copy of each column of x that is not all zero. `work` has an entry for each
/// row.
void for_each_column(Sides x, std::vector<double>& work, const auto& solve) {
  for (int column = 0; column < x.columns; ++column) {
    double* const data = x.data + column * x.stride;
    std::size_t zeros = 0;
    while (zeros < work.size() && data[zeros * x.row_stride] == 0) ++zeros;
    if (zeros == work.size()) continue;
    for (std::size_t row = 0; row < work.size(); ++row) work[row] = data[row * x.row_stride];
    solve(work.data());
    for (std::size_t row = 0; row < work.size(); ++row) data[row * x.row_stride] = work[row];
  }
}

}  // namespace costate::detail
