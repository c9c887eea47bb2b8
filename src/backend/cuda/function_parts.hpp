// What the generated functions of a GPU thread call, beside the table of operations. Freestanding.
#pragma once

#include "src/graph/operations.hpp"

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

}  // namespace costate::detail
