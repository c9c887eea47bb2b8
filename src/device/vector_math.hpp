// What optimisers do to each entry of a vector. Thrust applies these on a GPU, plain loops on the CPU.
#pragma once

#include <cmath>
#include <cstddef>

#include "src/base/portable.hpp"

namespace costate::detail {

/// y = a x + b y. A zero b discards y, even where it is not finite.
template <class T>
struct Combine {
  T a, b;
  const T* x;
  T* y;
  COSTATE_PORTABLE void operator()(std::size_t i) const { y[i] = b == 0 ? a * x[i] : a * x[i] + b * y[i]; }
};

template <class T>
struct Times {
  const T *x, *y;
  COSTATE_PORTABLE double operator()(std::size_t i) const { return static_cast<double>(x[i]) * y[i]; }
};

/// |x|, with NaN counted as infinite so that a maximum cannot lose it.
template <class T>
struct Magnitude {
  const T* x;
  COSTATE_PORTABLE double operator()(std::size_t i) const {
    return x[i] == x[i] ? ::fabs(static_cast<double>(x[i])) : HUGE_VAL;
  }
};

/// A transpose. NaN marks a member that was left out of the loss, and so has no pull on its parameters.
template <class T>
struct ByMember {
  const T* from;
  std::size_t members, entries;
  T* to;
  COSTATE_PORTABLE void operator()(std::size_t i) const {
    const T value = from[i % entries * members + i / entries];
    to[i] = value == value ? value : 0;
  }
};

struct AdamCoefficients {
  double gradient_scale;  ///< Clipping.
  double beta1, beta2;    ///< Decay of the two moments.
  double rate;            ///< With the first moment's bias divided out.
  double variance_scale;  ///< Divides out the second moment's bias.
  double epsilon;
};

template <class T>
struct AdamUpdate {
  AdamCoefficients c;
  const T* gradient;
  T *mean, *variance, *parameters;
  COSTATE_PORTABLE void operator()(std::size_t i) const {
    const double g = c.gradient_scale * gradient[i];
    const double m = c.beta1 * mean[i] + (1 - c.beta1) * g;
    const double v = c.beta2 * variance[i] + (1 - c.beta2) * g * g;
    mean[i] = static_cast<T>(m);
    variance[i] = static_cast<T>(v);
    parameters[i] = static_cast<T>(parameters[i] - c.rate * m / (::sqrt(c.variance_scale * v) + c.epsilon));
  }
};

}  // namespace costate::detail
