// Terms of a gradient that are easily dropped or spoilt.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using GradientTerms = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, GradientTerms, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, GradientTerms, kernels().all(), EachSetting::label);

TEST_P(GradientTerms, LossDependsDirectlyOnAParameter) {
  const Expr u = decay();
  EXPECT_TRUE(agree(evaluate({1}, u + square(k)).by_parameters()["k"], 1 - 2 * a));
  EXPECT_TRUE(agree(evaluate({1}, Loss{.integral = k * u}).by_parameters()["k"], 2 * a));
}

TEST_P(GradientTerms, InitialStateDependsOnAParameter) {
  k = model.parameter("k", 0.5);
  const Expr u = model.state("u", square(k));
  rate(u, -k * u);
  for (const bool by_initial : {false, true}) {
    options.by_initial = by_initial;
    const Evaluation result = evaluate({2}, u);
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {b / 4, b / 2}));
  }
}

TEST_P(GradientTerms, EndsOfTheSpanMove) {
  const Expr u = model.state("u", 1.0);
  rate(u, 0.4 * t * u);
  const Evaluation result = evaluate(Batch{2}.start(1), u);
  const double end = std::exp(0.6);
  EXPECT_TRUE(agree({result.loss(), result.by_start(), result.by_end()}, {end, -0.4 * end, 0.8 * end}));
}

TEST_P(GradientTerms, PowerOfZeroHasADerivativeByItsExponent) {
  const Expr x = model.state("x", 0.0), y = model.state("y", 0.0);
  model.derivative(x, 1);
  rate(y, pow(x, model.parameter("n", 2)));
  const Evaluation result = evaluate({1}, y);
  EXPECT_TRUE(agree(result.loss(), 1.0 / 3));
  EXPECT_TRUE(agree(result.by_parameters()["n"], -1.0 / 9));
}

TEST_P(GradientTerms, RootOfAZeroResidualAddsNothing) {
  const Expr u = decay();
  options.by_initial = false;
  const Evaluation result = evaluate({0, 1}, select(t == 0, sqrt(square(u - 2)), u));
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a, -2 * a}));
}

TEST_P(GradientTerms, ParametersLiveOnDifferentDevices) {
  const Expr u = model.state("u", 0.0), w = model.parameter("w", -1, {.device = device()});
  model.derivative(u, transfer(w * transfer(u, device()), Device::cpu()) + model.parameter("c", 1));
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(agree(result.loss(), 1 - b));
  EXPECT_TRUE(agree(result.by_parameters().values(), {1 - 2 * b, 1 - b}));
  EXPECT_EQ(result.by_parameters().blocks()[0].device, device());
  EXPECT_EQ(result.by_parameters().blocks()[1].device, Device::cpu());
}

}  // namespace
}  // namespace costate::test
