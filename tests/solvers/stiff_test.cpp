// Stiff models: the implicit methods, and the automatic change to one.
#include "tests/support/references.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

/// u' = -k (u - p sin t) + p cos t from u = 0, whose solution is p sin t for any k.
class Stiff : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    k = model.constant("k", 1e8);
    rate(u, -k * (u - p * sin(t)) + p * cos(t));
    options.rtol = 1e-7;
    options.atol = 1e-9;
  }

  Expr u = model.state("u", 0.0), p = model.parameter("p", 2);
};
using Automatic = Stiff;
INSTANTIATE_TEST_SUITE_P(Each, Stiff, (Settings{{Method::automatic, Method::esdirk, Method::bdf}}.all()),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Stiff, kernels({Method::esdirk}).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, Automatic, Settings().only(Method::automatic).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Automatic, kernels({Method::automatic}).all(), EachSetting::label);

TEST_P(Stiff, OutputsAndIntegralsAreAccurateAlsoAfterARestart) {
  options.breakpoints = {1, 2};
  const std::vector<double> times = linspace(0, 3, sized(61, 7));
  double sum = 1 - std::cos(3);
  for (const double time : times) sum += std::sin(time);
  const Evaluation result = evaluate(times, Loss{.observed = u, .integral = u});
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {2 * sum, sum}));
  EXPECT_TRUE(agree(result.by_end(), 2 * (std::cos(3) + std::sin(3)), 1e-3));
  EXPECT_LT(result.stats().steps, 2000);
  EXPECT_EQ(result.choices().linear_solver,
            GetParam().has_states ? LinearSolver::bicgstab : LinearSolver::dense);
}

// A wave on a torus decays at the rate d (4 - 4 cos(2 pi / side)), here toward a level of 1.
TEST(AutomaticMethod, TakesBdfForALargeStiffSolveWithNoDerivative) {
  constexpr int side = 32;
  const double angle = 2 * std::acos(-1.0) / side, d = 1e4, decay = d * (4 - 4 * std::cos(angle));
  std::vector<double> wave;
  for (int i = 0; i < side; ++i) {
    for (int j = 0; j < side; ++j) wave.push_back(std::cos(angle * i) * std::cos(angle * j));
  }
  Model model;
  const Expr y = model.state("y", std::vector<double>(wave.size(), 1)), source = model.state("source", 500.0);
  const Tensor u(y, {side, side});
  const Tensor around = u.roll(0, 1) + u.roll(0, -1) + u.roll(1, 1) + u.roll(1, -1) - 4 * u;
  model.derivative(y, model.parameter("d", d) * around.entries() + source * model.array(wave, y.shape()));
  model.derivative(source, -source);
  const Batch batch = Batch::ragged({{1e-4}, {2.0}, {1.0}});
  const auto exact = [&](double t) { return 1 + 500 * (std::exp(-t) - std::exp(-decay * t)) / (decay - 1); };

  Objective objective(model, batch, y[0]);
  const Evaluation value = objective.value(model.parameters()),
                   gradient = objective.evaluate(model.parameters());
  EXPECT_EQ(value.choices().method, Method::bdf);
  EXPECT_EQ(gradient.choices().method, Method::esdirk);
  EXPECT_TRUE(agree(value.loss(), exact(1e-4) + exact(2) + exact(1)));
  EXPECT_TRUE(agree(gradient.loss(), value.loss()));
  EXPECT_EQ(solve(model, batch, {.rtol = 1e-3}).choices().method, Method::esdirk);
}

// Advection on a torus, whose fast modes lie close to the imaginary axis. They die out, and the mean is left.
TEST(AutomaticMethod, LeavesBdfWhereThatIsUnstable) {
  constexpr int side = 30;
  std::vector<double> start(side * side, 1);
  start[0] += side * side;
  Model model;
  const Expr y = model.state("y", start);
  const Tensor u(y, {side, side});
  const Tensor around = u.roll(0, 1) + u.roll(0, -1) + u.roll(1, 1) + u.roll(1, -1) - 4 * u;
  model.derivative(y, (100 * around + 2000 * (u.roll(0, 1) - u.roll(0, -1))).entries());
  const Solution solution = solve(model, {100.0});
  EXPECT_TRUE(agree(solution.states(), std::vector<double>(start.size(), 2)));
  EXPECT_LT(solution.stats().steps, 20000);
}

// The right-hand side is k times the state's error there, so it cannot tell how fast the level is reached.
TEST_P(Stiff, CrossingOfAFastStateMovesRightly) {
  model.stop_when(rises(u, 1));
  const Evaluation result = evaluate({3}, Loss{.final = t});
  EXPECT_TRUE(agree(result.loss(), std::asin(0.5)));
  EXPECT_TRUE(agree(result.by_parameters()["p"], -0.25 / std::sqrt(0.75), 1e-4));
}

using FixedSteps = Stiff;
INSTANTIATE_TEST_SUITE_P(Each, FixedSteps, Settings().only(Method::esdirk).all(), EachSetting::label);

TEST_P(FixedSteps, FarLongerThanTheFastScaleGiveTheGradient) {
  options.fixed_step = 0.05;
  for (const double fast : {300.0, 1e8}) {
    const Evaluation result = evaluate(Batch{0, 1}.set(k, {fast}), Loss{.observed = u, .integral = u});
    EXPECT_TRUE(agree(result.by_parameters()["p"], std::sin(1) + 1 - std::cos(1))) << "k = " << fast;
    EXPECT_EQ(result.stats().steps, 20);
  }
}

using Iteration = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Iteration, Settings().only(Method::esdirk).only(Target::cpu).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Iteration, kernels({Method::esdirk}).all(), EachSetting::label);

// The solution is u = level. The integral starts at zero, so its tolerance is far below that of u.
TEST_P(Iteration, WaitsForAnIntegralThatLagsBehindTheState) {
  const Expr u = model.state("u", 1.0), p = model.parameter("p", 0.5), level = 1 + p * sin(t);
  rate(u, -1e3 * (square(u) - square(level)) + p * cos(t));
  options.fixed_step = 0.05;
  options.rtol = 1e-6;
  options.atol = 1e-14;
  const Evaluation result = evaluate({0, 2}, Loss{.integral = u - 1});
  EXPECT_TRUE(agree({2 * result.loss(), result.by_parameters()["p"]}, {1 - std::cos(2), 1 - std::cos(2)}));
}

// The first implicit stage solves u = c + 5 gamma u^2, which has no real root.
TEST_P(Iteration, EndsWhereTheStateDiverges) {
  const Expr u = model.state("u", 1.0);
  rate(u, model.parameter("p", 1) * square(u));
  options.fixed_step = 5;
  const Solution solution = record({0, 5});
  EXPECT_EQ(solution.outcome().status, Status::no_convergence);
}

using Tangents = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Tangents,
                         (Settings{{Method::esdirk}, {Sensitivity::forward}, {Target::cpu}}.all()),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Tangents,
                         kernels({Method::esdirk}).only(Sensitivity::forward).only(Target::cpu).all(),
                         EachSetting::label);

// Robertson's fast species has tangents that pass through zero, where their tolerance is only atol.
TEST_P(Tangents, ThatLagBehindTheStateCostNoSteps) {
  const ReferenceProblem problem("tests/reference/robertson.json", device());
  options.rtol = 1e-6;
  options.atol = 1e-17;
  options.max_steps = 2000;
  const Evaluation result =
      checked(Objective(problem.model, problem.batch, problem.loss, options).evaluate(problem.parameters));
  EXPECT_LE(
      gradient_error(result.by_parameters().values(), problem.numbers.at("dL_dp"), problem.numbers.at("p")),
      1e-5);
}

TEST_P(Automatic, ChangesOnlyForTheMembersThatNeedIt) {
  std::vector<double> rates(70, 1.0);
  rates[3] = rates[69] = 1e7;
  const Evaluation result = evaluate(Batch(70, {0.5, 1}).set(k, rates), u);
  EXPECT_TRUE(agree(result.by_parameters()["p"], 70 * (std::sin(0.5) + std::sin(1))));
  for (std::size_t member = 0; member < 70; ++member) {
    EXPECT_EQ(result.outcome(member).stiff, rates[member] > 1);
    EXPECT_EQ(result.outcome(member).stats.factorisations > 0, rates[member] > 1);
  }
  EXPECT_TRUE(mentions(result.report(), {"2 of the members proved stiff", "esdirk"}));

  const Evaluation calm = evaluate(Batch(2, {0.5, 1}).set(k, {1}), u);
  EXPECT_NE(calm.choices().method, Method::esdirk);
  EXPECT_EQ(calm.outcome().stats.steps, result.outcome().stats.steps);
}

TEST(AutomaticMethod, TakesAHighOrderForSmoothEquationsAtTightTolerances) {
  const auto chosen = [](int states, Options options, bool has_pulse = false) {
    Model model;
    const Expr u = model.state("u", std::vector(states, 1.0)), t = model.time();
    model.derivative(u, has_pulse ? exp(-square(100 * (t - 2))) - u : -u);
    const Solution solution = solve(model, {1.0}, std::move(options));
    EXPECT_TRUE(agree(solution.states()[0], std::exp(-1.0), 1e-3));
    return solution.choices().method;
  };
  EXPECT_EQ(chosen(1, {.rtol = 1e-4}), Method::tsit5);
  EXPECT_EQ(chosen(1, {}), Method::dop853);
  EXPECT_EQ(chosen(100, {}), Method::tsit5);
  EXPECT_EQ(chosen(100, {.rtol = 1e-9}), Method::dop853);
  EXPECT_EQ(chosen(1, {.rtol = 1e-9, .atol = 1e-3}), Method::tsit5);
  EXPECT_EQ(chosen(1, {.rtol = 1e-9, .max_step = 0.1}), Method::tsit5);
  EXPECT_EQ(chosen(1, {.rtol = 1e-9}, true), Method::tsit5);
}

TEST_P(Automatic, ChangesAlsoWhereATightToleranceKeepsStepsStable) {
  options.rtol = 1e-11;
  options.atol = 1e-13;
  options.ensemble.tape_steps = 4096;  // A kernel takes many steps here, and would repeat most of them often.
  const double end = sized(20, 1);
  const Evaluation result = evaluate(Batch{end}.set(k, {1e4}), u);
  EXPECT_TRUE(result.outcome().stiff);
  EXPECT_TRUE(agree(result.by_parameters()["p"], std::sin(end)));
}

TEST_P(Automatic, ChangesAlsoWhereALargeSlowStateStandsBesideTheFastOne) {
  const Expr large = model.state("large", 1e15);
  rate(large, -large);
  const Evaluation result = evaluate(Batch{3}.set(k, {1e6}), u);
  EXPECT_TRUE(result.outcome().stiff);
  EXPECT_LT(result.stats().steps, 2000);
  EXPECT_TRUE(agree(result.by_parameters()["p"], std::sin(3)));
}

TEST_P(Automatic, LeavesOutStiffMembersThatFail) {
  const Expr shift = model.constant("shift", 0);
  options.skip_failed = true;
  const Batch batch = Batch(4, {1}).set(k, {1, 1e7, 1e7, 1}).set(shift, {1, 0, 1, 0});
  // With no shift the root is at zero, where its slope is infinite.
  const Expr root = model.state("root", 0.0);
  rate(root, 0);
  const Evaluation result = evaluate(batch, u + sqrt(root + shift));
  EXPECT_EQ(result.failed_members(), 2);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {4 * std::sin(1) + 2, 2 * std::sin(1)}));
  EXPECT_TRUE(mentions(result.report(), {"2 of the members proved stiff"}));
}

}  // namespace
}  // namespace costate::test
