// exp and tanh without branches or calls, so that CPU loops over them vectorise. Both are within a few
// units in the last place. A GPU uses CUDA's own.
#pragma once

#include "src/base/portable.hpp"

#if !defined(__CUDACC_RTC__)
#include <math.h>

#include <concepts>  // NOLINT(modernize-deprecated-headers): the overloads must be global, as in CUDA.
#endif

namespace costate::detail::elementary {

#if defined(__CUDA_ARCH__)

template <class T>
COSTATE_PORTABLE T abs(T x) {
  return ::fabs(x);
}

template <class T>
COSTATE_PORTABLE T exp(T x) {
  return ::exp(x);
}

template <class T>
COSTATE_PORTABLE T tanh(T x) {
  return ::tanh(x);
}

#else

/// How the bits of a number are laid out.
template <class T>
struct Format;

template <>
struct Format<double> {
  using Number = double;
  using Bits = unsigned long long;
  static constexpr int mantissa = 52, bias = 1023, terms = 13;
  static constexpr double rounder = 0x1.8p52, widest = 746;
  static constexpr double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
  static constexpr Bits sign = 1ULL << 63;
};

template <>
struct Format<float> {
  using Number = float;
  using Bits = unsigned;
  static constexpr int mantissa = 23, bias = 127, terms = 7;
  static constexpr float rounder = 0x1.8p23F, widest = 104;
  static constexpr float ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
  static constexpr Bits sign = 1U << 31;
};

constexpr double log2_e = 1.4426950408889634;

template <class T>
COSTATE_PORTABLE auto bits_of(T x) {
  return __builtin_bit_cast(typename Format<T>::Bits, x);
}

template <class T>
COSTATE_PORTABLE T abs(T x) {
  return ::fabs(x);
}

template <class T>
COSTATE_PORTABLE T sqrt(T x) {
  return ::sqrt(x);
}

/// The integer nearest to a number, and 2 to its power.
template <class T>
struct Exponent {
  static constexpr auto shift = Format<T>::rounder + Format<T>::bias;
  T shifted;

  COSTATE_PORTABLE explicit Exponent(T x) : shifted(x + shift) {}
  COSTATE_PORTABLE T value() const { return shifted - shift; }
  COSTATE_PORTABLE T power() const { return __builtin_bit_cast(T, bits_of(shifted) << Format<T>::mantissa); }
};

/// 1 / N! + z / (N + 2)! + z^2 / (N + 4)! + ..., as far as T needs it. `factorial` is N!.
template <int N, class T>
COSTATE_PORTABLE auto series(T z, double factorial) {
  const auto first = static_cast<typename Format<T>::Number>(1 / factorial);
  if constexpr (N + 2 > Format<T>::terms) {
    return first;
  } else {
    return first + z * series<N + 2>(z, factorial * (N + 1) * (N + 2));
  }
}

/// exp(x) = 2^k exp(r). The even and the odd terms of the series are summed side by side.
template <std::floating_point T>
COSTATE_PORTABLE T exp(T x) {
  using F = Format<T>;
  x = x > F::widest ? F::widest : x;
  x = x < -F::widest ? -F::widest : x;
  const T k = Exponent<T>(x * static_cast<typename F::Number>(log2_e)).value();
  const T r = (x - k * F::ln2_high) - k * F::ln2_low, z = r * r;
  const T rest = r + z * (series<2>(z, 2) + r * series<3>(z, 6));
  const Exponent<T> half(k / 2);  // Two factors reach subnormal numbers and infinity.
  return (1 + rest) * half.power() * Exponent<T>(k - half.value()).power();
}

/// With |x| = k ln(2) / 2 + r, this is the addition theorem on tanh(k ln(2) / 2) = (2^k - 1) / (2^k + 1) and
/// tanh(r) = odd / even, a convergent of Lambert's continued fraction. One division serves all three.
template <std::floating_point T>
COSTATE_PORTABLE T tanh(T x) {
  using F = Format<T>;
  using N = typename F::Number;
  const T size = abs(x) > 20 ? N(20) : abs(x);
  const Exponent<T> k(size * N(2 * log2_e));
  const T r = (size - k.value() * (F::ln2_high / 2)) - k.value() * (F::ln2_low / 2), z = r * r;
  T odd, even;
  if constexpr (sizeof(N) == 8) {
    odd = r + r * z * (4.0 / 33 + z * (1.0 / 495));
    even = 1 + z * (5.0 / 11 + z * (2.0 / 99 + z * (1.0 / 10395)));
  } else {
    odd = r + r * z * N(2.0 / 21);
    even = 1 + z * (N(3.0 / 7) + z * N(1.0 / 105));
  }
  const T numerator = (k.power() - 1) * even + (k.power() + 1) * odd;
  const T result = numerator / (numerator + 2 * (even - odd));
  return __builtin_bit_cast(T, bits_of(result) | (bits_of(x) & F::sign));
}

#endif

}  // namespace costate::detail::elementary
