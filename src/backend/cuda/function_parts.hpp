// What the generated functions of a GPU thread call, beside the table of operations. Freestanding.
#pragma once

#include "src/graph/operations.hpp"
#include "src/linear/dense_lu.hpp"
#include "src/linear/find_root.hpp"

namespace costate::detail {

/// A product with more multiplications always stays a loop.
constexpr int most_unrolled_product = 2048;

/// c = a b, where entry (i, j) of a is a[i * ARow + j * AColumn]. `Compact` trades speed for less code.
template <bool Compact, int M, int N, int K, int ARow, int AColumn, int BRow, int BColumn, class T>
COSTATE_PORTABLE void small_product(const T* a, const T* b, T* __restrict c) {
  COSTATE_ENTRIES(e, M * N) c[e] = a[e / N * ARow] * b[e % N * BColumn];
#if defined(__CUDA_ARCH__)
  constexpr bool stays_a_loop = (Compact && M * N >= 8 && K > 4) || M * N * K > most_unrolled_product;
#pragma unroll(stays_a_loop ? 1 : K)
#endif
  for (int p = 1; p < K; ++p) {
    COSTATE_ENTRIES(i, M) {
      COSTATE_ENTRIES(j, N) c[i * N + j] += a[i * ARow + p * AColumn] * b[p * BRow + j * BColumn];
    }
  }
}

/// Op::solve for a dense matrix, which it uses up. x holds the right-hand sides, and then the solutions.
template <int N, int Columns, class T>
COSTATE_PORTABLE void small_solve(T* matrix, bool transposed, T* x) {
  int pivots[N];
  lu_factor<N>(N, matrix, pivots);
  COSTATE_ENTRIES(j, Columns) {
    T side[N];
    COSTATE_ENTRIES(i, N) side[i] = x[i * Columns + j];
    lu_solve<N>(N, matrix, pivots, transposed, side);
    COSTATE_ENTRIES(i, N) x[i * Columns + j] = side[i];
  }
}

/// The equations of Op::root, as RootFinder wants them.
template <int N, class T, class Residual, class Jacobian>
struct SmallEquations {
  static constexpr int size = N;

  COSTATE_PORTABLE void residual(const T* z, T* r, T* bound) const { find_residual(z, arguments, r, bound); }
  COSTATE_PORTABLE void factor(const T* z) {
    find_jacobian(z, arguments, matrix);
    lu_factor<N>(N, matrix, pivots);
  }
  COSTATE_PORTABLE void solve(T* x) const { lu_solve<N>(N, matrix, pivots, false, x); }

  const T* arguments;
  const Residual& find_residual;
  const Jacobian& find_jacobian;
  T matrix[N * N]{}, step[N]{}, trial[N]{}, next[N]{}, rounding[2 * N]{}, guess[N]{}, signs[N]{}, counts[N]{};
  int pivots[N]{};
};

/// z holds the guess, and then the root.
template <int N, class T, class Residual, class Jacobian>
COSTATE_PORTABLE void small_root(T* z, const T* arguments, const Residual& residual,
                                 const Jacobian& jacobian) {
  SmallEquations<N, T, Residual, Jacobian> equations{arguments, residual, jacobian};
  RootFinder<T, decltype(equations)>(equations, z).run();
}

}  // namespace costate::detail
