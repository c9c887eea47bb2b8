// The vector operations of Driver, by Thrust, on the current GPU.
#pragma once

#include "src/device/numbers.hpp"
#include "src/device/summary.hpp"
#include "src/device/vector_math.hpp"

namespace costate::detail::cuda_vectors {

void combine(double a, Numbers x, double b, Numbers y);
double dot(Numbers x, Numbers y);
double largest(Numbers x);
void adam(const AdamCoefficients& coefficients, Numbers gradient, Numbers mean, Numbers variance,
          Numbers parameters);
void by_member(Numbers from, std::size_t members, Numbers to);
void summarise(const Summary& task);

}  // namespace costate::detail::cuda_vectors
