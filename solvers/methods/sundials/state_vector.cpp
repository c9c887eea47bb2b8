#include "solvers/methods/sundials/state_vector.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "src/base/isa.hpp"
#include "src/base/portable.hpp"

namespace costate::detail::sundials {
namespace {

COSTATE_PORTABLE double weighted_maximum(N_Vector vector, N_Vector weights) {
  const std::span<const double> x = entries(vector), w = entries(weights);
  std::int64_t largest = 0;  // As in largest_error, NaN wins.
  for (std::size_t i = 0; i < x.size(); ++i)
    largest = std::max(largest, std::bit_cast<std::int64_t>(std::abs(x[i] * w[i])));
  return std::bit_cast<double>(largest);
}

COSTATE_PORTABLE void fill(double value, N_Vector to) { std::ranges::fill(entries(to), value); }

COSTATE_PORTABLE void scale(double a, N_Vector from, N_Vector to) {
  const std::span<double> x = entries(from), z = entries(to);
  for (std::size_t i = 0; i < z.size(); ++i) z[i] = a * x[i];
}

COSTATE_PORTABLE void linear_sum(double a, N_Vector first, double b, N_Vector second, N_Vector to) {
  const std::span<double> x = entries(first), y = entries(second), z = entries(to);
  for (std::size_t i = 0; i < z.size(); ++i) z[i] = a * x[i] + b * y[i];
}

/// A derivative at the end of a step is such a combination, in which all factors but the last are zero.
COSTATE_PORTABLE int linear_combination(int count, double* factors, N_Vector* vectors, N_Vector to) {
  int first = 0;
  while (first + 1 < count && factors[first] == 0) ++first;
  scale(factors[first], vectors[first], to);
  for (int j = first + 1; j < count; ++j) linear_sum(1, to, factors[j], vectors[j], to);
  return 0;
}

COSTATE_PORTABLE int add_to_each(int count, double* factors, N_Vector x, N_Vector* vectors, N_Vector* to) {
  for (int j = 0; j < count; ++j) linear_sum(factors[j], x, 1, vectors[j], to[j]);
  return 0;
}

}  // namespace

Handle<N_Vector> make_state_vector(int size, SUNContext context) {
  Handle<N_Vector> vector = make_vector(size, context);
  vector->ops->nvwrmsnorm = Versions<weighted_maximum>::best();
  vector->ops->nvconst = Versions<fill>::best();
  vector->ops->nvscaleaddmulti = Versions<add_to_each>::best();
  vector->ops->nvscale = Versions<scale>::best();
  vector->ops->nvlinearsum = Versions<linear_sum>::best();
  vector->ops->nvlinearcombination = Versions<linear_combination>::best();
  return vector;
}

}  // namespace costate::detail::sundials
