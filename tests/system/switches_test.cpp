// Jumps in the right-hand side are located, and add their term to the gradient.
#include <numbers>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Switches : public EachSetting {
 protected:
  void expect(const Batch& batch, const Loss& loss, double value, const Values& gradient) {
    const Evaluation result = evaluate(batch, loss);
    ASSERT_TRUE(result.ok()) << result.report();
    EXPECT_TRUE(agree(result.loss(), value));
    EXPECT_TRUE(agree(result.by_parameters().values(), gradient));
  }

  Expr u = model.state("u", 0.0), p = model.parameter("p", 2);
};
using CompiledSwitches = Switches;
INSTANTIATE_TEST_SUITE_P(Each, Switches, Settings().adaptive().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, CompiledSwitches, Settings().adaptive().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, CompiledSwitches, kernels().all(), EachSetting::label);

TEST_P(CompiledSwitches, AtAState) {
  rate(u, select(u < 1, p, 1));  // u = 1 + t - 1 / p after t = 1 / p.
  expect({2}, {u}, 2.5, 0.25);
  EXPECT_TRUE(agree(Solver(model, options).jacobian(model.parameters(), {2}).values, {0.25, 0.5, -1, 1}));
}

TEST_P(CompiledSwitches, NestedInBothDirections) {
  // It is on for the first `duty` of each period, which is 1 / p.
  rate(u, mod(p * t, 1) < model.parameter("duty", 0.25));
  expect({1.8}, {u}, 0.5, {-0.25, 2});
  expect(Batch{0.3}.start(1.8), {u}, -0.375, {0.1875, -1.5});
}

TEST_P(CompiledSwitches, SlidingEndsWithAdvice) {
  rate(u, 1 - p * sign(u - 1));
  const Evaluation result = evaluate({2}, u);
  EXPECT_EQ(result.outcome().status, Status::sliding);
  EXPECT_TRUE(agree(result.outcome().time, 1.0 / 3));
  EXPECT_TRUE(mentions(result.failure(), {"slides", "tanh"}));
}

TEST_P(Switches, ThatBringTheStateToRest) {
  const Expr v = model.state("v", 1.0);
  rate(u, v);
  rate(v, -p * sign(v));
  expect({2}, {u}, 0.25, -0.125);
}

TEST_P(Switches, InAnIntegrand) {
  rate(u, p);
  expect({2}, {.integral = u > 1}, 1.5, 0.25);
}

TEST_P(Switches, OfANarrowPulse) {
  rate(u, select(abs(t - 1.2345) < 1e-6, p, 0));
  expect({2}, {u}, 4e-6, 2e-6);
}

TEST_P(Switches, OfAFastGuardBesideASlowState) {
  rate(u, p * (sin(100 * t) > 0.99));
  const double on = 32 * (std::numbers::pi - 2 * std::asin(0.99)) / 100;
  expect({2}, {u}, 2 * on, on);
}

TEST_P(Switches, ThreeInOneExactStep) {
  const Expr y = model.state("y", -120.0), s = t - 8;
  rate(y, 3 * s * s + 12 * s - 4);  // y = (s + 6)(s + 2)(s - 2)
  rate(u, p * (y > 0));
  options.first_step = 12;
  expect({12}, {u}, 12, 6);
}

TEST_P(Switches, OnTheirSurfaceAtTheStart) {
  const Expr x = model.state("x", 0.0), v = model.state("v", 0.0);
  rate(x, v);
  rate(v, p);
  rate(u, (t > 0) + sign(v) + select(x > 0, 1, -5));
  const Evaluation result = evaluate({2}, u + x);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {10, 2}));
}

TEST_P(Switches, WhoseSideIsUndefinedBeyondThem) {
  rate(u, select(t < p, pow(p - t, 2.5), 0) + pow(mod(t, 1.5), 2.5));
  expect({3}, {u}, (std::pow(2, 3.5) + 2 * std::pow(1.5, 3.5)) / 3.5, std::pow(2, 2.5));
}

TEST_P(Switches, WhoseGuardIsFlatOnOneSide) {
  const Expr x = model.state("x", 1.0);
  rate(x, 2 * t - p - 0.5);  // Its zeros are the roots of t^2 - (p + 0.5) t + 1, so 0.5 and 2.
  rate(u, select(relu(x), 1, 0));
  expect({3}, {u}, 1.5, -2.5 / 1.5);
}

TEST_P(Switches, SetOffByAnEventMoveWithIt) {
  const Expr x = model.state("x", 0.0);
  rate(x, 0.1);
  rate(u, floor(x));
  model.at(p, {{x, x + 3}});
  expect({3}, {u}, 3, -3);
}

TEST_P(Switches, AtABreakpointOrAnOutput) {
  rate(u, select(t <= p, 1, 3) + select(t >= p, 10, 0));
  options.breakpoints = {2};
  expect({3}, {u}, 15, -12);
  options.breakpoints = {};
  expect({2, 3}, {(t - 2) * u}, 15, -12);
}

TEST_P(Switches, ForEachMember) {
  rate(u, t < p);
  const Evaluation result = evaluate(Batch(3, {2}).set(p, {0.5, 1.5, 2.5}), u);
  EXPECT_TRUE(agree(result.loss(), 4));
  EXPECT_TRUE(agree(result.buffer(p).values(), {1, 1, 0}));
}

TEST_P(Switches, ThatAreContinuousAddNoTerm) {
  rate(u, p * piecewise(u < 1, 1, u));  // From t = 1 / p on, u = exp(p t - 1).
  expect({1}, {u}, 1 / b, 1 / b);
}

TEST_P(CompiledSwitches, OverAnArrayHaveATermForEachEntry) {
  // The rate is 2 p up to 1, p + 0.5 up to 3, and then 1. So u(2) = 5 - 1 / (2 p) - 2 / (p + 0.5).
  rate(u, sum(select(u < model.array({1, 3}, {2, 1}), p, 0.5)));
  expect({2}, {u}, 3.95, 0.125 + 0.32);
}

}  // namespace
}  // namespace costate::test
