// Limits on steps, fixed stiff steps, and kinks that are not located.
#include <cmath>
#include <numbers>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using MaxStep = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, MaxStep, Settings().adaptive().only(Target::cpu).all(), EachSetting::label);
using CompiledMaxStep = EachSetting;
INSTANTIATE_TEST_SUITE_P(Kernel, CompiledMaxStep, kernels().only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(MaxStep, FindsAPulseThatAnExternalCallHides) {
  const External pulse{.name = "pulse", .value = [](External::In x, External::Out y) {
                         y[0] = std::exp(-std::pow(x[0] - 61, 2));
                         return true;
                       }};
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 2) * pulse(t));
  options.max_step = 1;
  EXPECT_TRUE(agree(evaluate({100}, u).by_parameters()["p"], std::sqrt(std::numbers::pi)));
}

TEST_P(CompiledMaxStep, BoundsEveryStep) {
  const Expr u = decay();
  options.max_step = 0.01;
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(agree(result.loss(), 2 * a));
  EXPECT_GE(result.stats().steps, 100);
}

using StepLimit = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, StepLimit,
                         Settings().only(Method::tsit5).only(Target::cpu).only(Sensitivity::forward).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, StepLimit, kernels().only(Sensitivity::forward).all(), EachSetting::label);

TEST_P(StepLimit, EndsOnlyASolveThatGetsNowhere) {
  const Expr u = model.state("u", 0.0), speed = model.constant("speed", 1);
  rate(u, speed * (1 - u));
  const Solution solution = checked(solve(model, Batch(2, {1}).set(speed, {1e6, 1e12}), options));
  EXPECT_TRUE(agree(solution.states(0), 1));
  EXPECT_GT(solution.outcome(0).stats.steps, 250000);
  EXPECT_EQ(solution.outcome(1).status, Status::max_steps);
  EXPECT_LE(solution.outcome(1).stats.steps, 100000);
}

using FixedStiffSteps = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, FixedStiffSteps, Settings().only(Method::esdirk).only(Target::cpu).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, FixedStiffSteps, kernels({Method::esdirk}).all(), EachSetting::label);

TEST_P(FixedStiffSteps, HaveABoundedInterpolantAfterARestart) {
  const Expr x = model.state("x", 0.0), level = model.parameter("level", 1);
  rate(x, -1e6 * (x - level));
  model.at({0.5}, {{x, 0}});
  options.fixed_step = 0.1;
  for (const double time : {0.02, 0.05, 0.09, 0.15, 0.55}) {
    const Evaluation result = evaluate({time, 1}, select(t < 1, x, 0));
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["level"]}, {1, 1}, time == 0.15 ? 1e-3 : 0.15))
        << time;
  }
}

using ReluLayers = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, ReluLayers, Settings().only(Method::automatic).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ReluLayers, kernels({Method::automatic}).all(), EachSetting::label);

TEST_P(ReluLayers, HaveTheGradientOfAUnitThatIsActiveOnlyBriefly) {
  // x = 1 - (t - 1)^2 is exact in one step, and exceeds 1 - d^2 for a time of 2 d, by 4 d^3 / 3 in all.
  const double d = 0.02;
  const Expr x = model.state("x", 0.0), u = model.state("u", 1.0);
  const Network net = model.network("net", mlp({1, 2, 1}, Activation::relu), device());
  model.derivative(x, 2 - 2 * t);
  model.derivative(u, net(x));
  const Parameters at = model.parameters().set("net", Values{1, 1, d * d - 1, -5, 1, 1, 0});
  options.rtol = Options().rtol;
  options.atol = {};
  options.by_initial = false;
  const Evaluation result = checked(Objective(model, {3}, u, options).evaluate(at));
  EXPECT_TRUE(agree(result.by_parameters().values("net")[2], 2 * d, 1e-3));
}

TEST_P(ReluLayers, HaveADefaultGradientToATenthOfAPercent) {
  for (const std::uint64_t seed : {1, 2, 3}) {
    Model own;
    const Expr x = own.state("x", 1.1), y = own.state("y", 0.3);
    const Expr push =
        own.network("net", mlp({2, 16, 16, 1}, Activation::relu, {.seed = seed}), device())({x, y});
    own.derivative(x, y);
    own.derivative(y, 0.5 * push - x - 0.1 * y);
    const Batch batch(linspace(1, sized(10, 3), 10));
    const Options defaults{
        .sensitivity = options.sensitivity, .compile = options.compile, .ensemble = options.ensemble};
    const Options tight{.sensitivity = Sensitivity::interpolating, .rtol = 1e-10, .atol = 1e-10};
    const Model on_cpu = transfer(own, Device::cpu());
    EXPECT_TRUE(agree(
        Objective(own, batch, square(x - 1), defaults).evaluate(own.parameters()).by_parameters().values(),
        Objective(on_cpu, batch, square(x - 1), tight).evaluate(on_cpu.parameters()).by_parameters().values(),
        1e-3))
        << seed;
  }
}

}  // namespace
}  // namespace costate::test
