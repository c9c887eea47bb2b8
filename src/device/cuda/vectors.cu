#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>

#include "src/device/cuda/thrust_policy.cuh"
#include "src/device/cuda/vectors.hpp"

namespace costate::detail::cuda_vectors {
namespace {

using Counter = thrust::counting_iterator<std::size_t>;

struct Sum {
  __host__ __device__ double operator()(double a, double b) const { return a + b; }
};

struct Larger {
  __host__ __device__ double operator()(double a, double b) const { return a > b ? a : b; }
};

template <class Body>
void for_each_index(Numbers over, Body body) {
  with_thrust(over.device, [&](auto policy) { thrust::for_each_n(policy, Counter(0), over.size, body); });
}

template <class Term, class Join>
double reduce(Numbers over, Term term, Join join) {
  return with_thrust(over.device, [&](auto policy) {
    return thrust::transform_reduce(policy, Counter(0), Counter(over.size), term, 0.0, join);
  });
}

template <class T>
void summarise_as(const Summary& task) {
  with_thrust(task.table.device, [&](auto policy) {
    summary::run<T>(
        task, [&](std::size_t size, auto body) { thrust::for_each_n(policy, Counter(0), size, body); },
        [&](T* values) { thrust::sort(policy, values, values + task.rows); });
  });
}

}  // namespace

void combine(double a, Numbers x, double b, Numbers y) {
  with_type(y.precision, [&](auto zero) {
    using T = decltype(zero);
    for_each_index(y, Combine<T>{static_cast<T>(a), static_cast<T>(b), x.as<T>(), y.as<T>()});
  });
}

double dot(Numbers x, Numbers y) {
  return with_type(x.precision, [&](auto zero) {
    using T = decltype(zero);
    return reduce(x, Times<T>{x.as<T>(), y.as<T>()}, Sum{});
  });
}

double largest(Numbers x) {
  return with_type(x.precision, [&](auto zero) {
    using T = decltype(zero);
    return reduce(x, Magnitude<T>{x.as<T>()}, Larger{});
  });
}

void adam(const AdamCoefficients& coefficients, Numbers gradient, Numbers mean, Numbers variance,
          Numbers parameters) {
  with_type(parameters.precision, [&](auto zero) {
    using T = decltype(zero);
    for_each_index(parameters, AdamUpdate<T>{coefficients, gradient.as<T>(), mean.as<T>(), variance.as<T>(),
                                             parameters.as<T>()});
  });
}

void by_member(Numbers from, std::size_t members, Numbers to) {
  with_type(to.precision, [&](auto zero) {
    using T = decltype(zero);
    for_each_index(to, ByMember<T>{from.as<T>(), members, to.size / members, to.as<T>()});
  });
}

void summarise(const Summary& task) {
  with_type(task.table.precision, [&](auto zero) { summarise_as<decltype(zero)>(task); });
}

}  // namespace costate::detail::cuda_vectors
