// What generated functions call, beside the table of operations. Freestanding.
#pragma once

#include "src/backend/cuda/simd.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail {

#if !defined(__CUDA_ARCH__)

/// A row of c = a b from column `First` on, in vectors along the rows of b: the widest, then narrower ones.
template <int N, int K, int AColumn, int BRow, int First, int Lanes, class T>
COSTATE_PORTABLE void product_along_rows(const T* a, const T* b, T* __restrict c) {
  constexpr int count = (N - First) / Lanes;
  if constexpr (count > 0) {
    sum_terms<0, count, K>(
        [&](int p, int j)
            COSTATE_INLINED { return a[p * AColumn] * load_simd<Lanes>(b + p * BRow + First + j * Lanes); },
        [&](int j, auto sum) COSTATE_INLINED { __builtin_memcpy(c + First + j * Lanes, &sum, sizeof sum); });
  }
  if constexpr (Lanes > 1) product_along_rows<N, K, AColumn, BRow, First + count * Lanes, Lanes / 2>(a, b, c);
}

/// A row of c = a b, in vectors along the sums.
template <int N, int K, int BColumn, int Lanes, class T>
COSTATE_PORTABLE void product_along_sums(const T* a, const T* b, T* __restrict c) {
  if constexpr (K < Lanes) {
    product_along_sums<N, K, BColumn, Lanes / 2>(a, b, c);
  } else {
    sum_terms<0, N, K / Lanes>(
        [&](int p, int j) COSTATE_INLINED {
          return load_simd<Lanes>(a + p * Lanes) * load_simd<Lanes>(b + p * Lanes + j * BColumn);
        },
        [&](int j, auto sums) COSTATE_INLINED {
          T sum = lane_sum<Lanes, T>(sums);
          for (int p = K - K % Lanes; p < K; ++p) sum += a[p] * b[p + j * BColumn];
          c[j] = sum;
        });
  }
}

#endif

/// c = a b, where entry (i, j) of a is a[i * ARow + j * AColumn]. `Compact` trades speed for less code.
template <bool Compact, int M, int N, int K, int ARow, int AColumn, int BRow, int BColumn, class T>
COSTATE_PORTABLE void small_product(const T* a, const T* b, T* __restrict c) {
#if defined(__CUDA_ARCH__)
  COSTATE_ENTRIES(e, M * N) c[e] = a[e / N * ARow] * b[e % N * BColumn];
#pragma unroll(Compact&& M* N >= 8 && K > 4 ? 1 : K)
  for (int p = 1; p < K; ++p) {
    COSTATE_ENTRIES(i, M) {
      COSTATE_ENTRIES(j, N) c[i * N + j] += a[i * ARow + p * AColumn] * b[p * BRow + j * BColumn];
    }
  }
#else
  if constexpr (N == 1 && M > 1) {
    small_product<Compact, 1, M, K, 1, BRow, AColumn, ARow>(b, a, c);
  } else {
    COSTATE_ENTRIES(i, M) {
      if constexpr (K >= 4 && AColumn == 1 && BRow == 1) {
        product_along_sums<N, K, BColumn, simd_lanes<T> >(a + i * ARow, b, c + i * N);
      } else if constexpr (BColumn == 1) {
        product_along_rows<N, K, AColumn, BRow, 0, simd_lanes<T> >(a + i * ARow, b, c + i * N);
      } else {
        sum_terms<0, N, K>(
            [&](int p, int j)
                COSTATE_INLINED { return a[i * ARow + p * AColumn] * b[p * BRow + j * BColumn]; },
            [&](int j, T sum) COSTATE_INLINED { c[i * N + j] = sum; });
      }
    }
  }
#endif
}

/// The same where a CPU is faster with b stored the other way round, and has it so at `transposed`.
template <bool Compact, int M, int N, int K, int ARow, int AColumn, int BRow, int BColumn, class T>
COSTATE_PORTABLE void small_product(const T* a, [[maybe_unused]] const T* b, T* __restrict c,
                                    [[maybe_unused]] const T* transposed) {
#if defined(__CUDA_ARCH__)
  small_product<Compact, M, N, K, ARow, AColumn, BRow, BColumn>(a, b, c);
#else
  small_product<Compact, M, N, K, ARow, AColumn, BRow == 1 ? N : 1, BRow == 1 ? 1 : K>(a, transposed, c);
#endif
}

}  // namespace costate::detail
