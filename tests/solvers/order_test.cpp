// The order of each method, measured by halving a fixed step.
#include <algorithm>
#include <map>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

struct Orders {
  int method, interpolant;
  double step;  ///< Short enough for the leading term of the error to rule, and long enough to beat rounding.
};

const std::map<Method, Orders> orders{{Method::tsit5, {5, 4, 1.0 / 32}},
                                      {Method::dopri5, {5, 4, 1.0 / 32}},
                                      {Method::dop853, {8, 7, 1.0 / 4}},
                                      {Method::rk4, {4, 3, 1.0 / 32}},
                                      {Method::esdirk, {5, 4, 1.0 / 32}}};

/// A system that is nonlinear and depends on time: a spiral with radius 1 / (1 + t) and angle t + t^2 / 2.
class Order : public EachSetting {
 protected:
  Order() {
    const Expr x = model.state("x", 1.0), y = model.state("y", 0.0), radius = sqrt(square(x) + square(y));
    model.derivative(x, -radius * x - (1 + t) * y);
    model.derivative(y, -radius * y + (1 + t) * x);
  }

  /// The largest error at these times.
  double error(double step, const std::vector<double>& times) {
    options.fixed_step = step;
    options.dense_output = true;
    options.rtol = 1e-14;  // For an implicit method's iteration.
    options.atol = 1e-15;
    const Solution solution = solve(model, {std::max(step, times.back())}, options);
    double largest = 0;
    for (const double time : times) {
      const std::vector<double> state = solution.at(time);
      const double angle = time + time * time / 2;
      largest = std::max(largest, std::hypot(state[0] - std::cos(angle) / (1 + time),
                                             state[1] - std::sin(angle) / (1 + time)));
    }
    return largest;
  }

  const Orders expected = orders.at(GetParam().method);
};
INSTANTIATE_TEST_SUITE_P(Each, Order, Settings().only(Sensitivity::discrete).only(Target::cpu).all(),
                         EachSetting::label);

TEST_P(Order, OfTheMethod) {
  const auto global = [&](double step) { return error(step, {1, 2, 3}); };
  EXPECT_NEAR(std::log2(global(expected.step) / global(expected.step / 2)), expected.method, 0.3);
}

// Within one step from exact values, an interpolant of order p errs by h^(p + 1).
TEST_P(Order, OfTheInterpolant) {
  const auto local = [&](double step) { return error(step, {0.2 * step, 0.5 * step, 0.7 * step}); };
  EXPECT_NEAR(std::log2(local(expected.step / 2) / local(expected.step / 4)), expected.interpolant + 1, 0.3);
}

}  // namespace
}  // namespace costate::test
