// What guards against a silently wrong gradient: the probe, and check_gradient.
#include <algorithm>
#include <numbers>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

/// The costate may be constant, or below any tolerance, where the gradient's integrand is not.
class QuietCostate : public EachSetting {
 protected:
  void oscillate(const Expr& frequency) {
    rate(x, frequency * v);
    rate(v, -frequency * x);
  }

  Expr x = model.state("x", 1.0), v = model.state("v", 0.0);
};
INSTANTIATE_TEST_SUITE_P(Each, QuietCostate,
                         Settings().adaptive().only(Sensitivity::interpolating).only(Target::cpu).all(),
                         EachSetting::label);

TEST_P(QuietCostate, DoesNotStepOverAPulseThatTheSolveResolved) {
  const Expr y = model.state("y", 0.0);
  oscillate(5);
  rate(y, model.parameter("p", 1) * exp(-square((t - 4.3) / 0.1)));
  EXPECT_TRUE(agree(evaluate({10}, y).by_parameters()["p"], 0.1 * std::sqrt(std::numbers::pi)));
}

TEST_P(QuietCostate, GivesTheGradientOfATinyIntegral) {
  oscillate(model.parameter("w", 3));
  const double exact = 1e-12 * (5 * std::cos(60) / 3 - std::sin(60) / 36);
  EXPECT_TRUE(agree(evaluate({10}, Loss{.integral = 1e-12 * square(x)}).by_parameters()["w"], exact, 1e-5));
}

using Probe = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Probe, Settings().adaptive().only(Sensitivity::discrete).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Probe, kernels().without(Target::cuda).only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(Probe, IsOnUnlessDeclinedOrStepsAreFixed) {
  const Expr u = decay();
  options.seed = 7;
  EXPECT_TRUE(mentions(evaluate({1}, u).report(), {"discrete sensitivity with probe (seed 7)"}));
  options.probe = false;
  EXPECT_TRUE(mentions(evaluate({1}, u).report(), {"without probe"}));
  options.probe = true;
  options.fixed_step = 0.1;
  EXPECT_FALSE(evaluate({1}, u).choices().probe);
}

TEST_P(Probe, StaysOnForRelu) {
  const Expr u = model.state("u", 1.0);
  model.derivative(u, model.network("net", mlp({1, 4, 1}, Activation::relu), device())(u));
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(result.ok());
  EXPECT_TRUE(result.choices().probe);
}

TEST(Costates, OfUnlikeSizesCrossAKink) {
  Model model;
  const Expr u = model.state("u", 0.0), v = model.state("v", 0.0);
  model.derivative(u, model.parameter("p", 1.7));
  model.derivative(v, relu(1 - u));  // So v = 1 / (2 p) from t = 1 / p on.
  for (const Method method : Settings().adaptive().methods) {
    for (const double tolerance : {1e-10, 1e-12}) {
      const Options options{
          .method = method, .sensitivity = Sensitivity::interpolating, .rtol = tolerance, .atol = tolerance};
      const Evaluation result = Objective(model, {1}, v + 1e-6 * u, options).evaluate(model.parameters());
      EXPECT_TRUE(result.ok() && agree(result.by_parameters()["p"], 1e-6 - 0.5 / (1.7 * 1.7), 1e-7))
          << name(method) << " at " << tolerance << ": " << result.failure();
    }
  }
}

TEST_P(Probe, GuardsAStateAtRestBesideKinks) {
  const Expr u = model.state("u", 0.0), p = model.parameter("p", 0);
  rate(u, p * sin(3 * t) + sum(relu(u * model.array({1, 2}, {2, 1}) - 100)));
  EXPECT_TRUE(agree(evaluate({10}, u).by_parameters()["p"], (1 - std::cos(30)) / 3, 1e-2));
}

TEST_P(Probe, IsDroppedAndReportedWhenNotFinite) {
  const Expr u = decay(), v = model.state("v", 0.0);
  rate(v, sqrt(v));  // It stays at zero, where its derivative by its initial value is infinite.
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(result.outcome().probe_dropped);
  EXPECT_TRUE(mentions(result.report(), {"probe was not finite"}));
  EXPECT_TRUE(agree(result.by_parameters()["k"], -2 * a));
}

TEST_P(Probe, ItsAbsenceIsCaughtByCheckGradient) {
  const Expr u = model.state("u", 0.0);
  const Expr x = model.state("x", 0.0);
  rate(x, model.parameter("p", 0) - 10 * u);
  rate(u, 10 * x);  // Both rest, so the steps grow far beyond what their derivative can follow.
  options.probe = false;
  Objective objective(model, {2}, u, options);
  expect_setting(objective.evaluate(model.parameters()));
  const GradientCheck check = check_gradient(objective, model.parameters());
  EXPECT_FALSE(check.ok());
  ASSERT_EQ(check.entries.size(), 1);
  EXPECT_TRUE(agree(check.entries[0].reference, (1 - std::cos(20)) / 10));
  EXPECT_TRUE(mentions(check.report(), {"\np ", "0.05919179"}));
}

using CheckGradient = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, CheckGradient, Settings().only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, CheckGradient, kernels().without(Target::cuda).all(), EachSetting::label);

TEST_P(CheckGradient, PassesARightGradientOfEveryKindOfBlock) {
  const Expr u = model.state("u", 1.0), own = model.parameter("own", 0),
             shared = model.parameter("shared", 0.3);
  const Network net = model.network("net", mlp({1, 4, 1}), device());
  model.derivative(u, net(u) - own * u + shared * model.constant("frozen", 2));
  Objective objective(model, Batch(2, {0.5, 1}).set(own, {1, 2}),
                      Loss{square(u), u * own, net.squared_weights()}, options);
  expect_setting(objective.evaluate(model.parameters()));
  const GradientCheck check = check_gradient(objective, model.parameters());
  EXPECT_TRUE(check.ok(1e-6)) << check.report();
  EXPECT_EQ(check.entries.size(), 6);
  EXPECT_TRUE(mentions(check.report(), {"own[1]", "shared", "net, direction 3"}));
}

}  // namespace
}  // namespace costate::test
