// The Lorenz ensemble as Odeint's manual does it: one system in a Thrust vector, with all members' x, then
// all y, then all z. Odeint has no Tsit5, so its generic stepper is given the tableau.
#include <thrust/device_vector.h>
#include <thrust/fill.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/reduce.h>

#include <algorithm>
#include <boost/fusion/container/generation/make_vector.hpp>
#include <boost/numeric/odeint/external/thrust/thrust_algebra.hpp>
#include <boost/numeric/odeint/external/thrust/thrust_operations.hpp>
#include <boost/numeric/odeint/stepper/explicit_generic_rk.hpp>

#include "benchmarks/baselines/baselines.hpp"
#include "benchmarks/measure.hpp"
#include "solvers/methods/tableau.hpp"

// In place of Odeint's thrust_resize.hpp, which does not compile with the Thrust of CUDA 13.
template <>
struct boost::numeric::odeint::is_resizeable<thrust::device_vector<float>> : boost::true_type {};

namespace bench {
namespace {

namespace odeint = boost::numeric::odeint;

constexpr int members = 1 << 20, steps = 1000;

using State = thrust::device_vector<float>;
using Stepper = odeint::explicit_generic_rk<6, 5, State, float, State, float, odeint::thrust_algebra,
                                            odeint::thrust_operations>;

template <std::size_t Count>
boost::array<float, Count> first(const double* values) {
  boost::array<float, Count> result{};
  std::copy_n(values, Count, result.begin());
  return result;
}

/// The seventh stage serves only the error estimate, so a step costs six evaluations, as in costate.
Stepper tsit5() {
  const costate::detail::Tableau method = costate::detail::tsit5();
  const auto& a = method.a;
  return {boost::fusion::make_vector(first<1>(a[1]), first<2>(a[2]), first<3>(a[3]), first<4>(a[4]),
                                     first<5>(a[5])),
          first<6>(a[6]), first<6>(method.c)};
}

struct MemberRate {
  const float *state, *rho;
  float* rate;

  __device__ void operator()(int m) const {
    const float x = state[m], y = state[members + m], z = state[2 * members + m];
    rate[m] = 10 * (y - x);
    rate[members + m] = x * (rho[m] - z) - y;
    rate[2 * members + m] = x * y - 8.0F / 3 * z;
  }
};

struct Lorenz {
  const float* rho;

  void operator()(const State& state, State& rate, float /*t*/) const {
    thrust::for_each_n(thrust::cuda::par_nosync, thrust::counting_iterator<int>(0), members,
                       MemberRate{state.data().get(), rho, rate.data().get()});
  }
};

}  // namespace

void odeint_thrust_lorenz(const std::string& workload) {
  std::vector<float> spread(members);
  for (int m = 0; m < members; ++m) spread[m] = static_cast<float>(21.0 * m / (members - 1));
  const State rho(spread.begin(), spread.end());
  State state(3 * members);
  Stepper stepper = tsit5();

  // A step ends with a call of Odeint's algebra, which waits for the device.
  const Timing timing = measure([&] {
    thrust::fill(state.begin(), state.begin() + members, 1.0F);
    thrust::fill(state.begin() + members, state.end(), 0.0F);
    constexpr float h = 1.0F / steps;
    for (int step = 0; step < steps; ++step) stepper.do_step(Lorenz{rho.data().get()}, state, step * h, h);
  });
  const double sum = thrust::reduce(state.begin(), state.begin() + members, 0.0);
  report(workload, "odeint-thrust, generic stepper with Tsit5's tableau", timing,
         {{"mean_final_x", sum / members}});
}

}  // namespace bench
