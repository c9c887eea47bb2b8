// exp and tanh without branches or calls, so that CPU loops over them vectorise. Both are within a few
// units in the last place. A GPU uses CUDA's own.
#pragma once

#include "src/device/portable.hpp"

#if !defined(__CUDACC_RTC__)
#include <math.h>  // NOLINT(modernize-deprecated-headers): the overloads must be global, as in CUDA.
#endif

namespace costate::detail::elementary {

#if defined(__CUDA_ARCH__)

template <class T>
COSTATE_PORTABLE T exp(T x) {
  return ::exp(x);
}

template <class T>
COSTATE_PORTABLE T tanh(T x) {
  return ::tanh(x);
}

#else

template <class T>
struct Format;

template <>
struct Format<double> {
  using Bits = unsigned long long;
  static constexpr int mantissa = 52, bias = 1023, terms = 13;
  static constexpr double rounder = 0x1.8p52, widest = 746;
  static constexpr double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
};

template <>
struct Format<float> {
  using Bits = unsigned;
  static constexpr int mantissa = 23, bias = 127, terms = 7;
  static constexpr float rounder = 0x1.8p23F, widest = 104;
  static constexpr float ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
};

template <class T>
COSTATE_PORTABLE T nearest_integer(T x) {
  return (x + Format<T>::rounder) - Format<T>::rounder;
}

template <class T>
COSTATE_PORTABLE T two_to(T integer) {
  using F = Format<T>;
  return __builtin_bit_cast(T, __builtin_bit_cast(typename F::Bits, integer + (F::rounder + F::bias))
                                   << F::mantissa);
}

/// The sum over i >= N of r^(i - N) / i!, as far as T needs it. `factorial` is N!.
template <class T, int N>
COSTATE_PORTABLE T series(T r, double factorial) {
  if constexpr (N == Format<T>::terms) {
    return static_cast<T>(1 / factorial);
  } else {
    return static_cast<T>(1 / factorial) + r * series<T, N + 1>(r, factorial * (N + 1));
  }
}

/// Splits exp(x) into 2^k (1 + result).
template <class T>
COSTATE_PORTABLE T split(T x, T& k) {
  k = nearest_integer(x * static_cast<T>(1.4426950408889634));
  const T r = (x - k * Format<T>::ln2_high) - k * Format<T>::ln2_low;
  return r + r * r * series<T, 2>(r, 2);
}

template <class T>
COSTATE_PORTABLE T exp(T x) {
  constexpr T widest = Format<T>::widest;
  x = x > widest ? widest : x;
  x = x < -widest ? -widest : x;
  T k;
  const T rest = split(x, k);
  const T half = nearest_integer(k / 2);  // Two factors reach subnormal numbers and infinity.
  return (1 + rest) * two_to(half) * two_to(k - half);
}

template <class T>
COSTATE_PORTABLE T tanh(T x) {
  const T size = ::fabs(x);
  T k;
  const T rest = split(size > 20 ? T(40) : 2 * size, k);
  const T power = two_to(k);
  const T expm1 = power * rest + (power - 1);
  return ::copysign(expm1 / (expm1 + 2), x);
}

#endif

}  // namespace costate::detail::elementary
