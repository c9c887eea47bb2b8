// Derivatives of solutions and of losses, against closed forms and each other.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Jacobians = EachSetting;
using Pullbacks = EachSetting;
using DiscreteAdjoint = EachSetting;
using ManyMembers = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, ManyMembers, Settings().tableaus().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, DiscreteAdjoint, Settings().only(Sensitivity::discrete).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, Jacobians, Settings().only(Sensitivity::forward).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Jacobians, kernels().only(Sensitivity::forward).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, Pullbacks, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Pullbacks, kernels().all(), EachSetting::label);

TEST_P(Jacobians, HaveColumnsForParametersStatesAndEnds) {
  decay();
  const Batch batch = Batch{3, 1, 2}.start(1);
  EXPECT_TRUE(agree(Solver(model, options).jacobian(model.parameters(), batch).values,
                    {-4 * b, b, b, -b, /**/ 0, 1, 0, 0, /**/ -2 * a, a, a, 0}));
  options.by_initial = false;
  const Jacobian jacobian = Solver(model, options).jacobian(model.parameters(), batch);
  EXPECT_TRUE(agree(jacobian.values, {-4 * b, 0, -2 * a}));
  EXPECT_TRUE(agree(checked(jacobian.solution).states(), {2 * b, 2, 2 * a}));
}

TEST_P(Jacobians, JvpFollowsEachPartOfADirectionAtAnyScale) {
  decay();
  Solver solver(model, options);
  const auto along = [&](const Direction& direction) {
    const Jacobian column = solver.jvp(model.parameters(), Batch(2, {1, 2}), direction);
    expect_setting(column.solution);
    return column.values;
  };
  for (const double size : {1e-20, 1.0, 1e20}) {
    EXPECT_TRUE(agree(along({.parameters = model.parameters().set("k", size)}),
                      {-2 * a * size, -4 * b * size, -2 * a * size, -4 * b * size}));
  }
  EXPECT_TRUE(agree(along({.initial = {1}}), {a, b, a, b}));
  EXPECT_TRUE(agree(along({.initial = {0, 3}}), {0, 0, 3 * a, 3 * b}));
  EXPECT_TRUE(agree(along({.start = 1}), {a, b, a, b}));
  EXPECT_TRUE(agree(along({.end = 1}), {0, -b, 0, -b}));
  EXPECT_TRUE(agree(along({}), {0, 0, 0, 0}));
}

TEST_P(Jacobians, FailedMembersRowsAreNan) {
  const Expr u = model.state("u", 1.0);
  rate(u, model.parameter("p", 1) * square(u));
  const Jacobian jacobian = Solver(model, options).jacobian(model.parameters(), Batch::ragged({{2}, {0.5}}));
  EXPECT_TRUE(std::isnan(jacobian(0, 0)));
  EXPECT_TRUE(agree(jacobian(1, 0), 2));
  EXPECT_EQ(checked(jacobian.solution).failed_members(), 1);
}

TEST_P(Pullbacks, AgreeWithTheJacobianAndTheJvp) {
  const Expr own = model.parameter("own", 0), shared = model.parameter("shared", {0.3, -0.2}, {2, 1});
  const Expr u = model.state("u", shared + 1);
  model.derivative(u, model.network("net", mlp({2, 3, 2}), device())(u) * shared + own * sin(t + u));
  const Batch batch = Batch::ragged({{1, 0.5, 0.75}, {-0.25, 0.125}}).starts({0.5, 0.25}).set(own, {1, -2});
  const Parameters at = model.parameters();
  const std::vector<double> weights = linspace(-1, 2, 10), change = linspace(1, -0.5, at.size() + 4);

  options.breakpoints = {0.6};  // One member restarts while the other steps on.
  Solver solver(model, options);
  const Jacobian jacobian = solver.jacobian(at, batch);
  ASSERT_EQ(jacobian.columns, change.size());
  std::vector<double> pushed(weights.size()), pulled(change.size());
  for (std::size_t row = 0; row < weights.size(); ++row) {
    for (std::size_t column = 0; column < change.size(); ++column) {
      pushed[row] += jacobian(row, column) * change[column];
      pulled[column] += jacobian(row, column) * weights[row];
    }
  }

  const double* rest = &change[at.size()];
  const Direction direction{
      Parameters(at).set(std::span(change).first(at.size())), {rest[0], rest[1]}, rest[2], rest[3]};
  EXPECT_TRUE(agree(solver.jvp(at, batch, direction).values, pushed));

  const Gradient gradient = checked(solver.pullback(solver.record(at, batch), weights));
  std::vector<double> all = gradient.by_parameters().values();
  all.resize(change.size());
  for (const int member : {0, 1}) {
    all[0] += gradient.of(own, member)[0];
    for (const int i : {0, 1}) all[at.size() + i] += gradient.of(u, member)[i];
    all[at.size() + 2] += gradient.by_start(member);
    all[at.size() + 3] += gradient.by_end(member);
  }
  EXPECT_TRUE(agree(all, pulled));
}

TEST_P(Pullbacks, OneRecordingServesManyWhateverTheSolverDoesMeanwhile) {
  decay();
  Solver solver(model, options);
  const auto by_k = [&](const Solution& run, const Values& weights) {
    return checked(solver.pullback(run, weights)).by_parameters()["k"];
  };
  const Solution first = solver.record(model.parameters(), {1, 2});
  EXPECT_TRUE(agree(by_k(first, {1, 0}), -2 * a));
  EXPECT_TRUE(agree(by_k(first, {0, 1}), -4 * b));
  EXPECT_TRUE(agree(by_k(first, {0, 0}), 0));
  EXPECT_TRUE(agree(by_k(first, {1e-20, 0}), -2e-20 * a));

  const Solution second = solver.record(model.parameters().set("k", 1), {1});
  EXPECT_TRUE(agree(by_k(first, {1, 0}), -2 * a));
  EXPECT_TRUE(agree(by_k(second, 1), -2 * b));
  const Solution plain = solver.solve(model.parameters(), {1});
  EXPECT_TRUE(agree(by_k(second, 1), -2 * b));
  EXPECT_TRUE(refuses([&] { by_k(plain, 1); }, {"not from this solver's record"}));
  EXPECT_TRUE(refuses([&] { Solver(model, options).pullback(second, Values{1}); },
                      {"not from this solver's record"}));
}

// There are more than a solver has tapes for.
TEST_P(Pullbacks, ManyRecordingsAreAliveAtOnce) {
  decay();
  Solver solver(model, options);
  const std::vector<double> rates = linspace(0.1, 1, 10);
  std::vector<Solution> runs(rates.size());
  for (std::size_t i = 0; i < rates.size(); ++i)
    runs[i] = solver.record(model.parameters().set("k", rates[i]), {1});
  for (std::size_t i = rates.size(); i-- > 0;)
    EXPECT_TRUE(
        agree(checked(solver.pullback(runs[i], Values{1})).by_parameters()["k"], -2 * std::exp(-rates[i])));
}

TEST_P(Pullbacks, IntegralMovesWithTheEndsOfTheSpan) {
  const Expr u = decay();
  // From s to s + 2 the integral of t u is 4 s (1 - b) + 8 - 16 b.
  const Evaluation result = evaluate(Batch{2, 3}.start(1), Loss{.integral = t * u});
  const double integral = 12 - 20 * b;
  EXPECT_TRUE(agree(result.loss(), integral));
  EXPECT_TRUE(
      agree({result.of(u)[0], result.by_start(), result.by_end()}, {integral / 2, integral / 2 - 2, 6 * b}));
}

TEST_P(Pullbacks, ObservedTimeMovesWithTheEndsOfTheSpan) {
  const Expr u = decay();
  const Evaluation result = evaluate(Batch{1, 2, 3}.start(1), t * u);
  EXPECT_TRUE(agree({result.by_start(), result.by_end()}, {2 + 2 * a + 3 * b, -b}));
}

TEST_P(Pullbacks, PenaltyCountsOnceAndOtherTermsForEachMember) {
  const Expr u = decay();
  Objective objective(model, Batch(3, {1}), Loss{u, k * u, square(k)}, options);
  const Evaluation result = checked(objective.evaluate(model.parameters()));
  EXPECT_TRUE(agree({result.loss(), objective.value(model.parameters()).loss()}, {6.25, 6.25}));
  EXPECT_TRUE(agree(result.by_parameters()["k"], 1));
}

TEST_P(Pullbacks, DataFollowTheirObservationsAndCanBeReplaced) {
  const Expr u = decay(), measured = model.data("measured", {2, 1});
  const Batch batch = Batch::ragged({{2, 1}, {1}}).set(measured, {1, 2, 3, 4, 5, 6});
  Objective objective(model, batch, measured[0] * u + measured[1] * k, options);
  EXPECT_TRUE(
      agree(checked(objective.evaluate(model.parameters())).by_parameters()["k"], -4 * b - 16 * a + 12));
  objective.set_batch(Batch{1}.set(u, {1}).set(measured, {7, 8}));
  EXPECT_TRUE(agree(checked(objective.evaluate(model.parameters())).by_parameters()["k"], -7 * a + 8));
}

TEST_P(Pullbacks, FrozenBlocksHaveZeroGradient) {
  const Expr u = model.state("u", 2.0), factor = model.constant("factor", 1);
  const Expr first = model.parameter("first", 0.25), second = model.parameter("second", 0.25);
  rate(u, -(factor * first + second) * u);
  model.freeze("first");
  EXPECT_TRUE(agree(evaluate({1}, factor * u).by_parameters().values(), {0, 0, -2 * a}));
  model.freeze("second");
  EXPECT_TRUE(agree(evaluate({1}, u).of(u), a));
  model.freeze("first", false);
  EXPECT_TRUE(agree(evaluate({1}, u).by_parameters().values(), {0, -2 * a, 0}));
}

TEST_P(Pullbacks, MatrixParameterDrivesAnArrayState) {
  const Expr u = model.state("u", std::vector{1.0, 2.0});
  rate(u, matmul(model.parameter("A", {-0.5, 0, 0, -1}, {2, 2}), u));
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(agree(result.by_parameters().values(), {a, 4 * (a - b), 2 * (a - b), 2 * b}));
  EXPECT_TRUE(agree(result.of(u), {a, b}));
}

// The host works ahead, and samples outputs late, only while many members are under way.
TEST_P(ManyMembers, StayRightWhileTheirNumberDwindles) {
  const Expr u = model.state("u", 2.0), speed = model.constant("speed", 1);
  rate(u, -model.parameter("k", 0.5) * speed * cos(3 * t) * u);
  std::vector<std::vector<double>> times;
  std::vector<double> speeds, states, by_u;
  double by_k = 0;
  for (int member = 0; member < 400; ++member) {
    const double end = 0.002 * (member * 7 % 400 + 1), own = speeds.emplace_back(1 + member % 5);
    by_u.push_back(0);
    for (const double time : times.emplace_back(std::vector{0.37 * end, end})) {
      const double exponent = -own * std::sin(3 * time) / 3,
                   state = states.emplace_back(2 * std::exp(exponent / 2));
      by_k += exponent * state;
      by_u.back() += state / 2;
    }
  }
  const Batch batch = Batch::ragged(times).set(speed, speeds);
  EXPECT_TRUE(agree(record(batch).states(), states));
  const Evaluation result = evaluate(batch, u);
  EXPECT_TRUE(agree(result.by_parameters()["k"], by_k));
  EXPECT_TRUE(agree(result.buffer(u).values(), by_u));
}

TEST_P(Pullbacks, FailedMembersAreLeftOutOnlyOnRequest) {
  const Expr u = model.state("u", 1.0);
  rate(u, model.parameter("p", 1) * square(u));
  // The second member blows up after its first output, and the third one's loss is NaN.
  options.max_steps = sized<std::size_t>(options.max_steps, options.method == Method::idas ? 200 : 150);
  const Batch batch = Batch(3, {0.125, 0.5}).set(u, {1, 4, -1});
  EXPECT_TRUE(mentions(evaluate(batch, log(u)).failure(), {"2 of 3 members failed"}));

  options.skip_failed = true;
  Objective objective(model, batch, log(u), options);
  const Evaluation result = checked(objective.evaluate(model.parameters()));
  EXPECT_TRUE(agree(result.loss(), std::log(16.0 / 7)));
  EXPECT_TRUE(agree(objective.value(model.parameters()).loss(), std::log(16.0 / 7)));
  EXPECT_TRUE(agree(result.by_parameters()["p"], 8.0 / 7));
  EXPECT_EQ(result.outcome(2).pass, Pass::loss);
  EXPECT_TRUE(mentions(result.report(), {"left out: 2"}));
  EXPECT_FALSE(evaluate({2}, u).ok());
}

TEST_P(Pullbacks, MemberWhoseDerivativeFailsLeavesNoTrace) {
  const Expr u = model.state("u", 0.0), p = model.parameter("p", 2);
  rate(u, p * sqrt(u));  // u = (sqrt(u0) + p t / 2)^2, whose derivative by u0 is infinite at 0.
  options.skip_failed = true;
  const Evaluation result = evaluate(Batch(2, {1}).set(u, {0, 1}), u + p);
  EXPECT_EQ(result.outcome(0).status, Status::not_finite);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"], result.of(u, 1)[0]}, {6, 3, 2}));
}

TEST_P(Pullbacks, MemberWithNoTimesAddsNothing) {
  const Expr u = decay();
  const Evaluation result = evaluate(Batch::ragged({{}, {1}}), Loss{.integral = k * u});
  EXPECT_TRUE(agree({result.by_start(0), result.by_end(0), result.of(u, 0)[0]}, {0, 0, 0}));
  EXPECT_TRUE(
      agree({result.loss(), result.by_parameters()["k"], result.by_start(1)}, {2 - 2 * a, 2 * a, -a}));
}

TEST_P(DiscreteAdjoint, RecomputesActivationsThatDoNotFit) {
  const Expr u = model.state("u", 1.0);
  model.derivative(u, model.network("net", mlp({1, 4, 1}), device())(u));
  const Batch batch = Batch::ragged({{0.25}, {0.1, 0.5}});
  const Evaluation kept = evaluate(batch, u);
  for (const std::size_t bytes : {0, 2000}) {
    options.activation_bytes = bytes;
    EXPECT_TRUE(agree(evaluate(batch, u).by_parameters().values(), kept.by_parameters().values(), 1e-13));
  }
}

}  // namespace
}  // namespace costate::test
