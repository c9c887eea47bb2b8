// The logarithm of the gamma function and its derivatives, for the table of operations. Freestanding.
#pragma once

#include "src/graph/elementary.hpp"

namespace costate::detail {

COSTATE_PORTABLE double log_gamma(double x) {
#if defined(__CUDA_ARCH__)
  return ::lgamma(x);
#else
  int sign = 0;  // Plain lgamma writes it to a variable that all threads share.
  return ::lgamma_r(x, &sign);
#endif
}

/// The sum of (x + j)^-(n + 1) over j = 0, 1, ..., by the formula of Euler and Maclaurin, for x of 20 or
/// more. For n = 0, where the sum diverges, it is minus the digamma function.
COSTATE_PORTABLE double sum_of_inverse_powers(double x, int n) {
  // The Bernoulli numbers B(2k), over (2k)!.
  constexpr double coefficients[] = {1.0 / 12,       -1.0 / 720,     1.0 / 30240,
                                     -1.0 / 1209600, 1.0 / 47900160, -691.0 / 1307674368000};
  const double power = ::pow(x, -1.0 * n);
  double sum = (n == 0 ? -::log(x) : power / n) + power / (2 * x), term = (n + 1) * power / (x * x);
  for (int k = 0; k < 6; ++k) {
    sum += coefficients[k] * term;
    term *= (n + 2 * k + 2) * (n + 2 * k + 3) / (x * x);
  }
  return sum;
}

/// The polygamma function, which is derivative number `order` + 1 of log_gamma.
COSTATE_PORTABLE double gamma_derivative(double x, double order) {
  constexpr double far = 20;
  const int n = static_cast<int>(order);
  double sum = 0;
  if (x < -2 * far) {  // The terms up to -far are those of positive arguments, but for their sign.
    const double next = x - ::floor(x) - far;
    sum = (n % 2 == 0 ? -1 : 1) * (sum_of_inverse_powers(1 - next, n) - sum_of_inverse_powers(1 - x, n));
    x = next;
  }
  while (x < far) {
    double power = x;
    for (int i = 0; i < n; ++i) power *= x;
    sum += 1 / power;
    x += 1;
  }
  double factor = -1;
  for (int i = 1; i <= n; ++i) factor *= -i;
  return factor * (sum + sum_of_inverse_powers(x, n));
}

}  // namespace costate::detail
