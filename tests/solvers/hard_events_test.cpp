// Events where rates differ by decades, where a level is left or reached with no speed, and on stiff states.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class HardEvents : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    options.rtol = 1e-7;
    options.atol = 1e-9;
  }

  void expect(const Batch& batch, const Loss& loss, const Values& value_and_gradient,
              double tolerance = 1e-3) {
    const Evaluation result = evaluate(batch, loss);
    ASSERT_TRUE(result.ok()) << result.report();
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, value_and_gradient, tolerance));
  }

  Expr p = model.parameter("p", 1), x = model.state("x", 0.0), v = model.state("v", 0.0);
};
using StiffEvents = HardEvents;
INSTANTIATE_TEST_SUITE_P(Each, HardEvents, Settings().adaptive().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, StiffEvents,
                         (Settings{{Method::automatic, Method::esdirk, Method::bdf}}.only(Target::cpu).all()),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, StiffEvents, kernels({Method::esdirk}).only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(HardEvents, ResetFromAFastRateToASlowOne) {
  rate(x, p * (x + 1));
  rate(v, 0);
  model.when(rises(x + 1, 1e6), {{x, 0}});
  expect({20}, {x + 1}, {std::exp(20) / 1e6, 20 * std::exp(20) / 1e6});
}

TEST_P(HardEvents, LevelLeftWithNoSlopeIsNotCrossed) {
  rate(x, v);
  rate(v, p * t - t * t);  // x = p t^3 / 6 - t^4 / 12
  model.stop_when(falls(x));
  expect({100}, {.final = t}, {2, 2});
}

TEST_P(HardEvents, CrossingEndsWhatWouldSlide) {
  // From x = 1 with friction 0.3, the swings end at -0.4 and -0.2, where it sticks.
  const Expr moving = model.constant("moving", 1), friction = 0.3 * p;
  rate(x, v);
  rate(v, moving * (-(x + 1) - friction * sign(v)));
  model.when(crosses(v), {{v, 0}, {moving, abs(x + 1) > friction}});
  expect({20}, {x + 1}, {-0.2, -1.2});
}

TEST_P(HardEvents, NarrowPeaksAreFoundInAnyUnits) {
  const Expr unit = model.constant("unit", 1);
  rate(x, 0);
  rate(v, 0);
  model.when(rises(unit * pow(sin(t / 2), 20), unit / 2), {{x, x + p}});
  for (const double size : {1e-9, 1.0, 1e6})
    expect(Batch{200 * M_PI}.set(unit, {size}), {x}, {100, 100}, 1e-12);
}

TEST_P(HardEvents, TankThatRunsEmptyGivesNoGradientOfThatTime) {
  const Expr level = model.constant("level", 0), h = model.state("h", 4.0);
  rate(x, 0);
  rate(v, 0);
  rate(h, -p * sqrt(max(h, 0)));
  model.stop_when(falls(h, level));
  EXPECT_FALSE(evaluate({10}, Loss{.final = t}).ok());
  expect(Batch{10}.set(level, {0.01}), {.final = t}, {3.8, -3.8});
}

TEST_P(StiffEvents, ThresholdOfAFastStateIsCrossedOnce) {
  rate(x, -1e7 * (x - sin(p * t)));
  rate(v, x > 0.5);
  options.rtol = 1e-6;
  expect({10}, {v}, {4 * M_PI / 3, -4 * M_PI / 3});
  EXPECT_EQ(evaluate({10}, v).stats().events, 4);
}

}  // namespace
}  // namespace costate::test
