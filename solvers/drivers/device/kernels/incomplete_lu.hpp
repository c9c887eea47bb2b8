// The kernels that assemble Newton's matrix M = I - gamma J of each lane, and its incomplete LU factors,
// which have no entries where M has none. newton_pattern.hpp describes the pattern. Freestanding; arrays.hpp
// describes a kernel.
#pragma once

#include "solvers/drivers/device/kernels/arrays.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::on_gpu {

/// The factors are L, D and U in M = (D + L) D^-1 (D + U), so those of the transpose are their mirror image.
struct SparseMatrices : Lanes {
  /// The sum over some entries of a row, or of the same column, times those of x.
  COSTATE_PORTABLE double product(const double* matrix, int first, int end, const double* x) const {
    double sum = 0;
    for (int e = first; e < end; ++e) sum += matrix[transposed ? mirrors[e] : e] * x[columns[e]];
    return sum;
  }

  unsigned size;  ///< The first rows, which have a matrix.
  Size entries_each;
  const int *starts, *columns, *mirrors, *diagonals;
  double *values, *factors;  ///< For one lane after the other.
  bool transposed;
};

/// Takes the entries of one colour's columns from their `products` with J, and sets the `seeds` of the next.
struct CollectColour : SparseMatrices {
  static constexpr const char* name = "CollectColour";

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return Size(lanes) * size; }

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Size lane = i / size, row = i % size;
    const double gamma = sign * Method.diagonal * moves[lane].h();
    for (int e = starts[row]; e < starts[row + 1]; ++e) {
      const Size at = lane * entries_each + e;
      if (colours[columns[e]] == colour)
        factors[at] = values[at] = (e == diagonals[row] ? 1 : 0) - gamma * op::finite(products[i]);
    }
    seeds[i] = colours[row] == colour + 1 ? 1 : 0;
  }

  const int* colours;  ///< Of each column.
  int colour;
  double sign;
  const double* products;
  double* seeds;
};

/// Rows of which none has an entry in another's column, so that each can have a thread.
struct Level {
  const int* rows;
  unsigned count;
};

/// The earlier levels must have been factorised.
struct FactoriseLevel : SparseMatrices {
  static constexpr const char* name = "FactoriseLevel";

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return Size(lanes) * level.count; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const int row = level.rows[i % level.count], end = starts[row + 1];
    double* own = factors + i / level.count * entries_each;
    for (int e = starts[row]; e < diagonals[row]; ++e) {
      const int pivot = columns[e];
      const double multiple = own[e] / own[diagonals[pivot]];
      for (int above = diagonals[pivot] + 1; above < starts[pivot + 1]; ++above) {
        for (int to = e + 1; to < end; ++to) {
          if (columns[to] == columns[above]) own[to] -= multiple * own[above];
        }
      }
    }
  }

  Level level;
};

}  // namespace costate::detail::on_gpu
