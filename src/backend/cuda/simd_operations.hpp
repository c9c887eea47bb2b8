// What generated functions call when each of their values is a vector, with a member in each lane. The
// parameters stay single numbers. For CPU kernels only.
#pragma once

#include "src/backend/cuda/function_parts.hpp"

namespace costate::detail {

template <class V>
concept IsSimd = sizeof(V) == simd_bytes;

namespace elementary {

template <>
struct Format<Simd<double>> : Format<double> {
  using Bits = Simd<Format<double>::Bits>;
};

template <>
struct Format<Simd<float>> : Format<float> {
  using Bits = Simd<Format<float>::Bits>;
};

}  // namespace elementary

/// The number in every lane. Subtracting zero changes nothing, not even the sign of zero.
template <IsSimd V, class Number>
COSTATE_PORTABLE V spread(Number number) {
  return static_cast<typename elementary::Format<V>::Number>(number) - V{};
}

/// A vector's entries. Writing one through this leaves the others alone.
template <IsSimd V>
COSTATE_PORTABLE auto* lanes_of(V& vector) {
  return reinterpret_cast<typename elementary::Format<V>::Number*>(&vector);
}

/// An operation takes whole vectors if its text makes sense for them, and otherwise goes lane by lane.
namespace op {
#define COSTATE_DEFINE(name, operands, smoothness, value, ...)                                        \
  template <IsSimd V>                                                                                 \
  COSTATE_PORTABLE V name(V a, V b = V{}, V c = V{}) {                                                \
    [[maybe_unused]] constexpr auto T = spread<V, int>;                                               \
    if constexpr (requires { value; }) {                                                              \
      return value;                                                                                   \
    } else {                                                                                          \
      V result;                                                                                       \
      _Pragma("omp simd") for (unsigned l = 0; l < sizeof a / sizeof a[0]; ++l) lanes_of(result)[l] = \
          name(lanes_of(a)[l], lanes_of(b)[l], lanes_of(c)[l]);                                       \
      return result;                                                                                  \
    }                                                                                                 \
  }
COSTATE_OPERATIONS(COSTATE_DEFINE)
#undef COSTATE_DEFINE
}  // namespace op

/// As `small_product`. Either factor may be parameters.
template <int M, int N, int K, int ARow, int AColumn, int BRow, int BColumn, class A, class B, IsSimd V>
COSTATE_PORTABLE void lanes_product(const A* a, const B* b, V* __restrict c) {
  if constexpr (N == 1 && M > 1) {
    lanes_product<1, M, K, 1, BRow, AColumn, ARow>(b, a, c);
  } else {
    COSTATE_ENTRIES(i, M) {
      sum_terms<0, N, K>(
          [&](int p, int j) COSTATE_INLINED { return a[i * ARow + p * AColumn] * b[p * BRow + j * BColumn]; },
          [&](int j, auto sum) COSTATE_INLINED { c[i * N + j] = sum - V{}; });
    }
  }
}

}  // namespace costate::detail
