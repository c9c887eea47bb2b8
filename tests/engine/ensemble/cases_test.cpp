// Rounding and failure inside a kernel, against closed forms.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class FloatKernel : public EachSetting {
 protected:
  FloatKernel() {
    options.ensemble.precision = Precision::f32;
    options.rtol = 1e-6;
    options.atol = 1e-7;
  }
};
using FailingMembers = EachSetting;
INSTANTIATE_TEST_SUITE_P(Kernel, FloatKernel, kernels().only(Sensitivity::discrete).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, FailingMembers, kernels().all(), EachSetting::label);

TEST_P(FloatKernel, FixedGridEndsExactlyAtTheEnd) {
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 1));
  for (const auto& [step, steps] : {std::pair{0.001, 4700U}, {4.7, 1U}}) {
    options.fixed_step = step;
    const Evaluation result = evaluate({4.7}, u);
    EXPECT_EQ(result.stats().steps, steps);
    // Each step may round by half a unit in the last place; a step too few would be 2e-4.
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {4.7, 4.7}, 5e-7 + steps * 0x1p-25));
  }
}

TEST_P(FloatKernel, FailingMemberLeavesTheOthersAlone) {
  const Expr u = model.state("u", 1.0), p = model.parameter("p", 1);
  rate(u, p * square(u));
  const Batch batch = Batch(3, {1}).set(p, {0.25, 2, -1});
  const Solution solution = checked(solve(model, batch, options));
  EXPECT_TRUE(agree({solution.states()[0], solution.states()[2]}, {4.0 / 3, 0.5}, 1e-5));
  EXPECT_TRUE(std::isnan(solution.states()[1]));
  EXPECT_EQ(solution.failed_members(), 1);
  EXPECT_NEAR(solution.outcome(1).time, 0.5, 1e-5);

  const Evaluation result = evaluate(batch, u);
  const std::vector<double> by_p = result.buffer(p).values();
  EXPECT_FALSE(result.ok());
  EXPECT_TRUE(agree({by_p.at(0), by_p.at(2)}, {16.0 / 9, 0.25}, 1e-5));
  EXPECT_TRUE(std::isnan(by_p[1]));
}

TEST_P(FloatKernel, EveryOutputIsWrittenOverWhatMemoryHeld) {
  decay();
  options.fixed_step = 0.1;
  constexpr std::size_t members = 1001;
  release_cached_memory();
  {  // The pool hands these out again.
    const std::vector stale(4, Buffer(std::vector<double>(3 * members, NAN), Precision::f32, device()));
  }
  const Solution solution = checked(solve(model, Batch(members, {1, 1.55, 2}).start(1), options));
  for (std::size_t i = 0; i < members; ++i) {
    ASSERT_EQ(solution.states(i)[0], 2) << i;
    ASSERT_TRUE(agree(solution.states(i), {2, 2 * std::exp(-0.275), 2 * a})) << i;
  }
}

TEST_P(FloatKernel, ToleranceBeyondFloatIsRefused) {
  decay();
  options.rtol = 1e-10;
  options.atol = 1e-12;
  EXPECT_TRUE(refuses([&] { solve(model, {1}, options); }, {"rtol = 1e-10", "float"}));
}

TEST_P(FloatKernel, SpanFarFromZeroKeepsItsAccuracy) {
  const Expr u = decay();
  options.max_steps = 101;
  for (const double step : {0.0, 0.01}) {  // Floats near 1e6 are 0.06 apart.
    options.fixed_step = step;
    const Evaluation result = evaluate(Batch{1e6 + 1}.start(1e6), u);
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a, -2 * a}, 1e-5)) << step;
  }
}

TEST_P(FailingMembers, AddNothingToTheSumsWhicheverPassFails) {
  const Expr u = model.state("u", 0.0), p = model.parameter("p", 2);
  // u(1) = (sqrt(u0) + p / 2)^2. From below 0 the solve fails, and from 0 only its derivative.
  rate(u, p * sqrt(u));
  std::vector<double> initial;
  double total = 0, by_p = 0;
  std::size_t failures = 0;
  for (int i = 0; i < 1001; ++i) {
    initial.push_back(i % 7 == 0 ? 0 : i % 11 == 0 ? -1 : 1 + 0.01 * i);
    if (initial[i] > 0) {
      total += std::pow(std::sqrt(initial[i]) + 1, 2) + 2;
      by_p += std::sqrt(initial[i]) + 2;
    } else {
      ++failures;
    }
  }
  const Batch batch = Batch(initial.size(), {1}).set(u, initial);
  EXPECT_EQ(evaluate(batch, u + p).loss(), HUGE_VAL);

  options.skip_failed = true;
  const Evaluation result = evaluate(batch, u + p);
  EXPECT_EQ(result.failed_members(), failures);
  EXPECT_TRUE(agree(result.loss(), total));
  EXPECT_TRUE(agree(result.by_parameters()["p"], by_p));
  EXPECT_EQ(result.outcome(7).pass,
            options.sensitivity == Sensitivity::forward ? Pass::tangent : Pass::backward);
  EXPECT_EQ(result.outcome(11).pass, Pass::forward);
  EXPECT_TRUE(agree(result.of(u, 1000), 1 + 1 / std::sqrt(11)));
}

TEST_P(FailingMembers, KeepWhatTheyReachedWithinTheStepLimit) {
  decay();
  options.fixed_step = 0.125;
  options.max_steps = 30;
  const Solution solution = record(Batch::ragged({{1000, 1}, {2}}));
  EXPECT_EQ(solution.outcome(0).status, Status::max_steps);
  EXPECT_EQ(solution.outcome(0).time, 3.75);
  EXPECT_EQ(solution.stats().steps, 30 + 16);
  EXPECT_TRUE(std::isnan(solution.states()[0]));
  EXPECT_TRUE(agree(solution.states().subspan(1), {2 * a, 2 * b}));
}

}  // namespace
}  // namespace costate::test
