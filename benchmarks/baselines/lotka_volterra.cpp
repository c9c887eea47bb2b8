// Lotka-Volterra with its forward sensitivities, S' = (df/dy) S + df/dp, as one system under error control.
#include <array>
#include <boost/numeric/odeint/integrate/integrate_times.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>

#include "benchmarks/baselines/baselines.hpp"
#include "benchmarks/measure.hpp"
#include "src/base/isa.hpp"

namespace bench {
namespace {

namespace odeint = boost::numeric::odeint;

constexpr double first_step = 0.01;
constexpr std::array<double, 11> times{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};

using Vector = std::array<double, 4>;  // An entry for each parameter.

// The four derivatives of each state are adjacent, so that they fill a vector register.
constexpr int x_by_p = 0, y_by_p = 4, x_at = 8, y_at = 9;
using State = std::array<double, 10>;

struct Equations {
  Vector p;

  void operator()(const State& state, State& rate, double /*t*/) const {
    const double x = state[x_at], y = state[y_at];
    const double x_growth = p[0] - p[1] * y, y_growth = p[3] * x - p[2];
    const Vector x_source{x, -x * y, 0, 0}, y_source{0, 0, -y, x * y};
    for (int j = 0; j < 4; ++j) {
      const double dx = state[x_by_p + j], dy = state[y_by_p + j];
      rate[x_by_p + j] = x_growth * dx - p[1] * x * dy + x_source[j];
      rate[y_by_p + j] = p[3] * y * dx + y_growth * dy + y_source[j];
    }
    rate[x_at] = x_growth * x;
    rate[y_at] = y_growth * y;
  }
};

auto dopri5(double tolerance) {
  return odeint::make_dense_output(tolerance, tolerance, odeint::runge_kutta_dopri5<State>());
}
auto fehlberg78(double tolerance) {
  return odeint::make_controlled(tolerance, tolerance, odeint::runge_kutta_fehlberg78<State>());
}

/// The sensitivities are zero at the start, so that output adds nothing.
template <auto MakeStepper>
Vector gradient(const Vector& p, double tolerance) {
  State state{};
  state[x_at] = state[y_at] = 1;
  Vector sum{};
  const auto observe = [&](const State& now, double /*t*/) {
    for (int j = 0; j < 4; ++j) sum[j] += now[x_at] * now[x_by_p + j] + now[y_at] * now[y_by_p + j];
  };
  odeint::integrate_times(MakeStepper(tolerance), Equations{p}, state, times.begin(), times.end(), first_step,
                          observe);
  return sum;
}

// Flattening inlines all of Odeint, which is thus compiled for the same instruction set.
template <auto MakeStepper>
[[gnu::flatten]] Vector plain_gradient(const Vector& p, double tolerance) {
  return gradient<MakeStepper>(p, tolerance);
}

template <auto MakeStepper>
[[gnu::flatten]] COSTATE_AVX2 Vector avx2_gradient(const Vector& p, double tolerance) {
  return gradient<MakeStepper>(p, tolerance);
}

template <auto MakeStepper>
void run(const std::string& workload, const std::string& peer) {
  const auto best =
      costate::detail::vector_bytes() >= 32 ? avx2_gradient<MakeStepper> : plain_gradient<MakeStepper>;
  const double tolerance = tolerance_of(workload, 1e-8);
  Vector p{1.5, 1, 3, 1}, result{};
  const Timing timing = measure([&] { result = best(p, tolerance); });
  report(workload, peer, timing, {{"mean_gradient", std::vector(result.begin(), result.end())}});
}

}  // namespace

void odeint_lotka_volterra(const std::string& workload) {
  run<dopri5>(workload, "odeint-dopri5");
  run<fehlberg78>(workload, "odeint-fehlberg78");
}

}  // namespace bench
