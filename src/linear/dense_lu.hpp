// P A = L U with partial pivoting, in place, for an n x n matrix stored row by row. Freestanding, like
// runge_kutta.hpp, so that the host and generated kernels share it.
//
// L has a unit diagonal, and the diagonal of `a` holds the reciprocals of U's. Step k exchanged the rows k
// and pivots[k]. No pivot counts as too small, because the entries of a stiff model span many decades; a zero
// one makes solutions not finite.
//
// The matrix is Newton's, 1 - h J. Its own diagonal is preferred, since an exchange mixes the rounding of a
// large state into a small one, which then cannot meet its tolerance.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail {
namespace lu {

/// A GPU can keep an array in registers only if every index is a constant.
template <int Fixed>
constexpr bool in_registers = Fixed > 0 && Fixed <= 6;

template <class T>
COSTATE_PORTABLE T magnitude(T a) {
  return a < -a ? -a : a;
}

template <class T>
COSTATE_PORTABLE void exchange_if(bool condition, T& a, T& b) {
  const T first = condition ? b : a, second = condition ? a : b;
  a = first;
  b = second;
}

/// Whether the diagonal entry will do, given the largest below it and the one that lies opposite that.
/// The test does not depend on the units of the states, as the size of a single entry does.
template <class T>
COSTATE_PORTABLE bool keeps_diagonal(T diagonal, T largest, T opposite) {
  return magnitude(diagonal) >= T(0.5) && largest * magnitude(opposite) <= 10 * diagonal * diagonal;
}

/// y -= factor x
template <class T>
COSTATE_PORTABLE void subtract(int n, T factor, const T* __restrict x, T* __restrict y) {
  COSTATE_KEEP_ROLLED
  for (int i = 0; i < n; ++i) y[i] -= factor * x[i];
}

/// In four partial sums, which do not wait for one another.
template <class T>
COSTATE_PORTABLE T dot(int n, const T* a, const T* b) {
  T sum[4] = {};
  COSTATE_KEEP_ROLLED
  for (; n >= 4; n -= 4, a += 4, b += 4) {
    COSTATE_ENTRIES(j, 4) sum[j] += a[j] * b[j];
  }
  T total = (sum[0] + sum[2]) + (sum[1] + sum[3]);
  COSTATE_KEEP_ROLLED
  for (int i = 0; i < n; ++i) total += a[i] * b[i];
  return total;
}

/// y -= the sum of factors[k] times row k, for four rows that are `stride` apart.
template <class T>
COSTATE_PORTABLE void subtract_four(int n, const T* factors, const T* __restrict rows, int stride,
                                    T* __restrict y) {
  const T a = factors[0], b = factors[1], c = factors[2], d = factors[3];
  if (a == 0 && b == 0 && c == 0 && d == 0) return;
  COSTATE_KEEP_ROLLED
  for (int i = 0; i < n; ++i)
    y[i] = y[i] - a * rows[i] - b * rows[stride + i] - c * rows[2 * stride + i] - d * rows[3 * stride + i];
}

/// Step k, applied only to the `Width` columns that follow column k.
template <int Width, class T>
COSTATE_PORTABLE void eliminate(int n, int k, T* a, int* pivots) {
  T* const top = a + k * n;
  int pivot = k;
  T largest = magnitude(top[k]);
  COSTATE_KEEP_ROLLED
  for (int i = k + 1; i < n; ++i) {
    const T size = magnitude(a[i * n + k]);
    if (!(size > largest)) continue;
    largest = size;
    pivot = i;
  }
  if (keeps_diagonal(top[k], largest, top[pivot])) pivot = k;
  pivots[k] = pivot;
  if (pivot != k) {
    COSTATE_KEEP_ROLLED
    for (int j = 0; j < n; ++j) exchange_if(true, top[j], a[pivot * n + j]);
  }
  const T reciprocal = top[k] = 1 / top[k];
  COSTATE_KEEP_ROLLED
  for (T* row = top + n; row != a + n * n; row += n) {
    const T factor = row[k] *= reciprocal;
    COSTATE_ENTRIES(j, Width) row[k + 1 + j] -= factor * top[k + 1 + j];
  }
}

/// Four steps at a time, so that the rest of the matrix is read and written a quarter as often.
template <class T>
COSTATE_PORTABLE void factor_rolled(int n, T* a, int* pivots) {
  COSTATE_KEEP_ROLLED
  for (int first = 0; first < n; first += 4) {
    const int end = first + 4 < n ? first + 4 : n;
    if (end - first > 3) eliminate<3>(n, end - 4, a, pivots);
    if (end - first > 2) eliminate<2>(n, end - 3, a, pivots);
    if (end - first > 1) eliminate<1>(n, end - 2, a, pivots);
    eliminate<0>(n, end - 1, a, pivots);
    if (end == n) return;
    COSTATE_KEEP_ROLLED
    for (int i = first + 1; i < end; ++i) {
      COSTATE_KEEP_ROLLED
      for (int k = first; k < i; ++k) {
        if (a[i * n + k] != 0) subtract(n - end, a[i * n + k], a + k * n + end, a + i * n + end);
      }
    }
    COSTATE_KEEP_ROLLED
    for (int i = end; i < n; ++i)
      subtract_four(n - end, a + i * n + first, a + first * n + end, n, a + i * n + end);
  }
}

template <class T>
COSTATE_PORTABLE void solve_rolled(int n, const T* a, const int* pivots, bool transposed, T* x) {
  int zeros = 0;
  COSTATE_KEEP_ROLLED
  while (zeros < n && x[zeros] == 0) ++zeros;
  if (zeros == n) return;
  if (transposed) {
    COSTATE_KEEP_ROLLED
    for (int k = 0; k < n; ++k) subtract(n - k - 1, x[k] *= a[k * n + k], a + k * n + k + 1, x + k + 1);
    COSTATE_KEEP_ROLLED
    for (int k = n - 1; k > 0; --k) subtract(k, x[k], a + k * n, x);
    COSTATE_KEEP_ROLLED
    for (int k = n - 1; k >= 0; --k) exchange_if(true, x[k], x[pivots[k]]);
  } else {
    COSTATE_KEEP_ROLLED
    for (int k = 0; k < n; ++k) {
      exchange_if(true, x[k], x[pivots[k]]);
      x[k] -= dot(k, a + k * n, x);
    }
    COSTATE_KEEP_ROLLED
    for (int k = n - 1; k >= 0; --k)
      x[k] = (x[k] - dot(n - k - 1, a + k * n + k + 1, x + k + 1)) * a[k * n + k];
  }
}

template <int N, class T>
COSTATE_PORTABLE void factor_unrolled(T* a, int* pivots) {
  COSTATE_ENTRIES(k, N) {
    int pivot = k;
    T largest = magnitude(a[k * N + k]), opposite = 0;
    COSTATE_ENTRIES(i, N) {
      if (i <= k || !(magnitude(a[i * N + k]) > largest)) continue;
      largest = magnitude(a[i * N + k]);
      opposite = a[k * N + i];
      pivot = i;
    }
    if (keeps_diagonal(a[k * N + k], largest, opposite)) pivot = k;
    pivots[k] = pivot;
    COSTATE_ENTRIES(i, N) {
      if (i > k) COSTATE_ENTRIES(j, N) exchange_if(pivot == i, a[k * N + j], a[i * N + j]);
    }
    a[k * N + k] = 1 / a[k * N + k];
    COSTATE_ENTRIES(i, N) {
      if (i <= k) continue;
      a[i * N + k] *= a[k * N + k];
      COSTATE_ENTRIES(j, N) a[i * N + j] -= j > k ? a[i * N + k] * a[k * N + j] : T(0);
    }
  }
}

template <int N, class T>
COSTATE_PORTABLE void permute(int k, const int* pivots, T* x) {
  COSTATE_ENTRIES(i, N) exchange_if(i > k && pivots[k] == i, x[k], x[i]);
}

template <int N, class T>
COSTATE_PORTABLE void solve_unrolled(const T* a, const int* pivots, bool transposed, T* x) {
  bool any = false;
  COSTATE_ENTRIES(i, N) any = any || x[i] != 0;
  if (!any) return;
  if (transposed) {
    COSTATE_ENTRIES(k, N) {
      COSTATE_ENTRIES(i, N) x[k] -= i < k ? a[i * N + k] * x[i] : T(0);
      x[k] *= a[k * N + k];
    }
    COSTATE_ENTRIES(back, N) {
      const int k = N - 1 - back;
      COSTATE_ENTRIES(i, N) x[k] -= i > k ? a[i * N + k] * x[i] : T(0);
    }
    COSTATE_ENTRIES(back, N) permute<N>(N - 1 - back, pivots, x);
  } else {
    COSTATE_ENTRIES(k, N) {
      permute<N>(k, pivots, x);
      COSTATE_ENTRIES(j, N) x[k] -= j < k ? a[k * N + j] * x[j] : T(0);
    }
    COSTATE_ENTRIES(back, N) {
      const int k = N - 1 - back;
      COSTATE_ENTRIES(j, N) x[k] -= j > k ? a[k * N + j] * x[j] : T(0);
      x[k] *= a[k * N + k];
    }
  }
}

}  // namespace lu

/// `Fixed` is n, where that is known at compile time.
template <int Fixed = 0, class T>
COSTATE_PORTABLE void lu_factor([[maybe_unused]] int n, T* a, int* pivots) {
  if constexpr (lu::in_registers<Fixed>) {
    lu::factor_unrolled<Fixed>(a, pivots);
  } else {
    lu::factor_rolled(Fixed > 0 ? Fixed : n, a, pivots);
  }
}

/// x = A^-1 x, or the same with A transposed. An x of zeros stays so, even if A is singular.
template <int Fixed = 0, class T>
COSTATE_PORTABLE void lu_solve([[maybe_unused]] int n, const T* a, const int* pivots, bool transposed, T* x) {
  if constexpr (lu::in_registers<Fixed>) {
    lu::solve_unrolled<Fixed>(a, pivots, transposed, x);
  } else {
    lu::solve_rolled(Fixed > 0 ? Fixed : n, a, pivots, transposed, x);
  }
}

}  // namespace costate::detail
