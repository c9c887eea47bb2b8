// The CPU's vectors, as GCC and Clang spell them, and sums of products that stay in them. For compiled
// kernels, which are built for the machine that runs them. A GPU sees none of it.
#pragma once

#include "src/base/portable.hpp"

#if !defined(__CUDA_ARCH__)

#define COSTATE_IN_REGISTERS(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); ++i)
#define COSTATE_INLINED __attribute__((always_inline))

namespace costate::detail {

#if defined(__AVX512F__)
constexpr int simd_bytes = 64;
#elif defined(__AVX__)
constexpr int simd_bytes = 32;
#else
constexpr int simd_bytes = 16;
#endif

template <class T>
constexpr int simd_lanes = simd_bytes / sizeof(T);

template <class T, int Lanes>
struct SimdOf {
  using Type [[gnu::vector_size(Lanes * sizeof(T))]] = T;
};

template <class T>
struct SimdOf<T, 1> {
  using Type = T;
};

template <class T, int Lanes = simd_lanes<T>>
using Simd = typename SimdOf<T, Lanes>::Type;

template <int Lanes, class T>
COSTATE_PORTABLE Simd<T, Lanes> load_simd(const T* from) {
  Simd<T, Lanes> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

/// The sum of a vector's entries, by halves.
template <int Lanes, class T>
COSTATE_PORTABLE T lane_sum(Simd<T, Lanes> value) {
  if constexpr (Lanes == 1) {
    return value;
  } else {
    const T* entries = reinterpret_cast<const T*>(&value);
    return lane_sum<Lanes / 2, T>(load_simd<Lanes / 2>(entries) + load_simd<Lanes / 2>(entries + Lanes / 2));
  }
}

/// Calls put(j, sum of term(p, j) over p < K) for each j from `First` to below `Last`. A multiplication waits
/// for the sum before it, so up to eight sums grow side by side; where there are few, each is split.
template <int First, int Last, int K, class Term, class Put>
COSTATE_PORTABLE void sum_terms(const Term& term, const Put& put) {
  constexpr int most = 8, count = Last - First < most ? Last - First : most, blocks = (Last - First) / count,
                parts = count <= 2 && K >= 8   ? 4
                        : count <= 4 && K >= 4 ? 2
                                               : 1;
  for (int first = First; first < First + blocks * count; first += count) {
    decltype(term(0, 0)) sums[parts][count];
    COSTATE_IN_REGISTERS(q, parts) COSTATE_IN_REGISTERS(j, count) sums[q][j] = term(q, first + j);
    for (int p = parts; p + parts <= K; p += parts) {
      COSTATE_IN_REGISTERS(q, parts) COSTATE_IN_REGISTERS(j, count) sums[q][j] += term(p + q, first + j);
    }
    COSTATE_IN_REGISTERS(j, count) {
      COSTATE_IN_REGISTERS(q, K % parts) sums[q][j] += term(K - 1 - q, first + j);
      if constexpr (parts == 4) sums[0][j] += sums[2][j], sums[1][j] += sums[3][j];
      if constexpr (parts > 1) sums[0][j] += sums[1][j];
      put(first + j, sums[0][j]);
    }
  }
  if constexpr (First + blocks * count < Last) sum_terms<First + blocks * count, Last, K>(term, put);
}

}  // namespace costate::detail

#endif
