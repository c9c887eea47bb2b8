// The choice of step sizes. Freestanding, like runge_kutta.hpp. Errors are in units of the tolerance.
#pragma once

#include "src/graph/elementary.hpp"
#include "src/system/conventions.hpp"

namespace costate::detail {

/// The larger of two errors. NaN wins, so that it cannot pass a test of `error <= 1`.
template <class T>
COSTATE_PORTABLE T worse(T a, T b) {
  return a != a ? a : a > b ? a : b;
}

/// The same where neither is NaN.
template <class T>
COSTATE_PORTABLE T larger(T a, T b) {
  return a > b ? a : b;
}

/// Zero, unless x is NaN or infinite: then NaN. Adding it makes a result fail if x has.
template <class T>
COSTATE_PORTABLE T keep_nan(T x) {
  return 0 * x;
}

template <class T>
COSTATE_PORTABLE bool is_finite(T x) {
  return x - x == 0;
}

/// The worst of many errors, none of which is negative.
template <class T>
class LargestError {
 public:
#if defined(__CUDA_ARCH__)
  COSTATE_PORTABLE void add(T error) { largest_ = worse(largest_, error); }
  COSTATE_PORTABLE T value() const { return largest_; }

 private:
  T largest_ = 0;
#else
  // Compared as integers without their sign, NaN is above infinity, and a loop over them vectorises.
  COSTATE_PORTABLE void add(T error) { largest_ = larger<Bits>(elementary::bits_of(error) << 1, largest_); }
  COSTATE_PORTABLE T value() const { return __builtin_bit_cast(T, largest_ >> 1); }

 private:
  using Bits = typename elementary::Format<T>::Bits;
  Bits largest_ = 0;
#endif
};

/// Time is always a double.
constexpr double time_epsilon = 0x1p-52;

// Step sizes need only a few digits of these, and exact ones would cost as much as the step.
#if defined(__CUDA_ARCH__)
COSTATE_PORTABLE float rough_log2(float x) { return __log2f(x); }
COSTATE_PORTABLE float rough_exp2(float x) { return ::exp2f(x); }
COSTATE_PORTABLE float rough_inverse_root(float x) { return ::rsqrtf(x); }
COSTATE_PORTABLE double rough_inverse_root(double x) { return ::rsqrt(x); }

template <class T>
COSTATE_PORTABLE T rough_quotient(T a, T b) {
  if constexpr (sizeof(T) == 4) {
    return __fdividef(a, b);
  } else {
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(b));
    return a * b;
  }
}
#else
template <class T>
COSTATE_PORTABLE T rough_inverse_root(T x) {
  return 1 / elementary::sqrt(x);
}

template <class T>
COSTATE_PORTABLE T rough_quotient(const T& a, const T& b) {
  return a / b;
}

COSTATE_PORTABLE float rough_log2(float x) {
  const int bits = __builtin_bit_cast(int, x);
  const float fraction = static_cast<float>(bits & 0x7FFFFF) * 0x1p-23F;
  return static_cast<float>((bits >> 23) - 127) + fraction * (1.3466F - 0.3466F * fraction);
}

COSTATE_PORTABLE float rough_exp2(float x) {
  const int biased = static_cast<int>(x + 127);
  const float fraction = x + 127 - static_cast<float>(biased);
  return __builtin_bit_cast(float, biased << 23) * (1 + fraction * (0.6565F + 0.3435F * fraction));
}
#endif

/// The largest of many ratios of magnitudes, to about a tenth. It is not finite if a numerator is not.
template <class T, class Rough>
class LargestRatio {
 public:
#if defined(__CUDA_ARCH__)
  // The leading bits of a number are close to its logarithm, and a GPU is slow to divide or convert a double.
  COSTATE_PORTABLE void add(T above, T below) {
    largest_ = larger(leading_bits(above) - leading_bits(below), largest_);
    highest_ = larger(leading_bits(above), highest_);
  }
  COSTATE_PORTABLE Rough value() const {
    if (highest_ >= leading_bits(COSTATE_INFINITY)) return COSTATE_NAN;
    return highest_ == 0 ? 0
                         : rough_exp2(static_cast<float>(largest_) * (sizeof(T) == 4 ? 0x1p-23F : 0x1p-20F));
  }

 private:
  static COSTATE_PORTABLE int leading_bits(T x) {
    return (sizeof(T) == 4 ? __float_as_int(x) : __double2hiint(x)) & 0x7FFFFFFF;
  }

  int largest_ = -0x7FFFFFFF, highest_ = 0;
#else
  COSTATE_PORTABLE void add(T above, T below) { largest_.add(static_cast<Rough>(::fabs(above) / below)); }
  COSTATE_PORTABLE Rough value() const { return largest_.value(); }

 private:
  LargestError<Rough> largest_;
#endif
};

/// Proportional-integral control, with gains 0.17 and 0.04 at order 5.
class Controller {
 public:
  /// What to multiply a step by for the next trial. `safety` keeps that short of what would just pass.
  COSTATE_PORTABLE float factor(bool accepted, float error, int order, float safety) {
    const float gain = 1.0F / static_cast<float>(order);
    const float log_error = rough_log2(error < 1e-10F  ? 1e-10F
                                       : error < 1e10F ? error
                                                       : 1e10F);  // NaN is large.
    const float wanted =
        safety * rough_exp2(gain * (accepted ? 0.2F * log_previous_ - 0.85F * log_error : -log_error));
    const float largest = rejected_ ? 1 : largest_factor;
    if (accepted) log_previous_ = log_error > -13 ? log_error : -13;
    rejected_ = !accepted;
    return wanted < smallest_factor ? smallest_factor : wanted > largest ? largest : wanted;
  }

 private:
  static constexpr float smallest_factor = 0.2F, largest_factor = 10;

  float log_previous_ = 0;
  bool rejected_ = false;
};

/// The longest size that `step_end` will not stretch beyond `max_step`.
COSTATE_PORTABLE double within_max_step(double size, double max_step, double to_stop) {
  const double most =
      ::fabs(to_stop) > max_step && ::fabs(to_stop) <= 1.01 * max_step ? max_step / 2 : max_step;
  return size < most ? size : most;
}

/// Where a step of the given size from t ends. It ends exactly at the stop, rather than just short of it.
template <class T>
COSTATE_PORTABLE T step_end(T t, T size, T stop) {
  return T(1.01) * size >= ::fabs(stop - t) ? stop : t + ::copysign(size, stop - t);
}

/// The end of fixed step number `count` from `origin`. Multiplying keeps rounding from adding up.
template <class T>
COSTATE_PORTABLE T grid_point(T origin, T count, T size, T stop, T epsilon) {
  const T reach = count * size, slack = 4 * epsilon * (::fabs(origin) + ::fabs(stop));
  return reach + slack >= ::fabs(stop - origin) ? stop : origin + ::copysign(reach, stop - origin);
}

/// Below this size the stages of a step from t fall on the same few numbers.
template <class T>
COSTATE_PORTABLE T smallest_step(T t, T span, T epsilon) {
  return 4 * epsilon * worse(::fabs(t), epsilon * epsilon * span);
}

/// Whether a solve that was at `earlier` at the last review should end now. At its pace it would need over
/// 1e8 more steps, and the time since its start is not growing by factors either.
COSTATE_PORTABLE bool gets_nowhere(double start, double earlier, double t, double end) {
  const double progress = ::fabs(t - earlier);
  return progress < 5e-4 * ::fabs(end - t) && progress <= 3 * ::fabs(earlier - start);
}

}  // namespace costate::detail
