// A dense layer for the threads of a warp, each of which has its own input vector. Their vectors form a
// matrix of 32 rows, which the tensor cores multiply by the weights. Freestanding.
#pragma once

#include "src/backend/cuda/warp.hpp"

namespace costate::detail {

/// Smaller layers are as fast in each thread alone.
COSTATE_PORTABLE constexpr bool is_warp_product(int inputs, int outputs) { return inputs > 8 && outputs > 8; }

/// The weights are packed, so that a warp reads each fragment as one line. This is the place of the one that
/// joins input k to output n. The places between them hold zeros.
COSTATE_PORTABLE constexpr int packed_place(int k, int n, int outputs) {
  return ((k / 8 * fragments_in(outputs) + n / 8) * 32 + n % 8 * 4 + k % 4) * 2 + k % 8 / 4;
}
COSTATE_PORTABLE constexpr int packed_size(int inputs, int outputs) {
  return 64 * fragments_in(inputs) * fragments_in(outputs);
}

/// The distance of the threads' vectors in the warp's scratch, which keeps them in different banks.
COSTATE_PORTABLE constexpr int vector_stride(int inputs, int outputs) {
  return 8 * fragments_in(inputs > outputs ? inputs : outputs) + 4;
}

/// c = a times the packed weights. Every thread of the warp must call it.
template <int Inputs, int Outputs, class T>
COSTATE_PORTABLE void warp_product([[maybe_unused]] const Warp& warp, const T* a, const T* packed,
                                   T* __restrict c) {
#if defined(__CUDA_ARCH__)
  constexpr int stride = vector_stride(Inputs, Outputs), steps = fragments_in(Inputs),
                across = fragments_in(Outputs);
  struct alignas(2 * sizeof(T)) Pair {
    T at[2];
  };
  T* vectors = static_cast<T*>(__builtin_assume_aligned(warp.scratch, 16));
  const Pair* weights = reinterpret_cast<const Pair*>(packed) + warp.lane;
  T* own = vectors + warp.lane * stride;
  warp.sync();
  COSTATE_ENTRIES(k, 8 * steps) own[k] = k < Inputs ? a[k] : 0;
  warp.sync();

  T sums[2][across][4]{};
#pragma unroll(steps* across <= 16 ? steps : 2)
  for (int step = 0; step < steps; ++step) {
    Fragment<T, 4> left[2];
    COSTATE_ENTRIES(half, 2) {
      left[half] = left_fragment<T>(
          warp.lane, [&](int row, int k) { return vectors[(16 * half + row) * stride + 8 * step + k]; });
    }
    Fragment<T, 2> right[across];
    COSTATE_ENTRIES(n, across) {
      const Pair pair = weights[(step * across + n) * 32];
      COSTATE_ENTRIES(i, 2) right[n].set(i, pair.at[i]);
    }
    COSTATE_ENTRIES(half, 2) multiply_add(sums[half], left[half], right);
  }

  warp.sync();
  COSTATE_ENTRIES(row, 4) {
    T* first = vectors + (8 * row + warp.lane / 4) * stride + result_column(warp.lane, 0);
    COSTATE_ENTRIES(n, across) {
      const T* pair = sums[row / 2][n] + row % 2 * 2;
      *reinterpret_cast<Pair*>(first + 8 * n) = {pair[0], pair[1]};
    }
  }
  warp.sync();
  COSTATE_ENTRIES(n, Outputs) c[n] = own[n];
#else
  for (int n = 0; n < Outputs; ++n) {
    c[n] = 0;
    for (int k = 0; k < Inputs; ++k) c[n] += a[k] * packed[packed_place(k, n, Outputs)];
  }
#endif
}

}  // namespace costate::detail
