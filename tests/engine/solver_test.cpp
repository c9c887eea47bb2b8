// Solving: batches, tolerances, dense output and what a solution says about itself.
#include <fmt/format.h>

#include "solvers/methods/methods.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Solving = EachSetting;
using InterpretedSolving = EachSetting;
using AdaptiveSolving = EachSetting;
const Settings plain = Settings().only(Sensitivity::discrete);
INSTANTIATE_TEST_SUITE_P(Each, Solving, plain.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Solving, kernels().without(Target::cuda).only(Sensitivity::discrete).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, InterpretedSolving, plain.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, AdaptiveSolving, plain.adaptive().only(Target::cpu).all(), EachSetting::label);

TEST_P(Solving, MembersHaveTheirOwnStatesStartsAndTimes) {
  const Expr u = decay();
  const Batch batch = Batch::ragged({{2, 1}, {}, {1, 3, 2}, {5}}).starts({0, 0, 3, 5}).set(u, {2, 9, 1, 7});
  const Solution solution = checked(solve(model, batch, options));
  EXPECT_TRUE(agree(solution.states(), {2 * b, 2 * a, 1 / b, 1, 1 / a, 7}));
  EXPECT_TRUE(solution.states(1).empty());
  EXPECT_TRUE(agree(solution.times(2), {1, 3, 2}, 0));
  EXPECT_TRUE(agree(solution.of(u, 2), {1 / b, 1, 1 / a}));
}

TEST_P(Solving, MembersHaveTheirOwnParametersAndConstants) {
  const Expr source = model.constant("source", 0), loss_rate = model.parameter("rate", 9);
  const Expr u = model.state("u", 2 * source);
  rate(u, loss_rate * (source - u));
  EXPECT_TRUE(
      agree(solve(model, Batch(2, {1}).set(loss_rate, {0.5, 1}).set(source, {1, 3}), options).states(),
            {1 + a, 3 + 3 * b}));
  EXPECT_TRUE(agree(solve(model, Batch(2, {1}).set(loss_rate, {0.5, 1}).set(source, {3}), options).states(),
                    {3 + 3 * a, 3 + 3 * b}));
}

TEST_P(Solving, ArrayStatesLieInTheOrderOfDeclaration) {
  const Expr u = decay(), v = model.state("v", std::vector{1.0, 1.0});
  rate(v, -model.array({0, 1}, {2, 1}) * v);
  const Solution solution = solve(model, Batch(2, {0, 1}).set(v, {3, 4, 5, 6}), options);
  EXPECT_EQ(solution.state_size(), 3);
  EXPECT_TRUE(agree(solution.states(1), {2, 5, 6, 2 * a, 5, 6 * b}));
  EXPECT_TRUE(agree(solution.of(v), {3, 4, 3, 4 * b}));
  EXPECT_TRUE(agree(solution.of(u), {2, 2 * a}));
}

TEST_P(Solving, MemberDoesNotDependOnTheOthers) {
  const Expr u = model.state("u", 1.0), speed = model.constant("speed", 1);
  rate(u, u * (u - speed * (2 + sin(speed * t))));
  Solver solver(model, options);
  const std::vector<double> speeds{9, 0, 1, 4};  // The second blows up.
  const std::vector<std::vector<double>> times{{0.1}, {2}, {0.3, 3}, {1.5}};
  const Solution together = solver.solve(model.parameters(), Batch::ragged(times).set(speed, speeds));
  ASSERT_EQ(together.failed_members(), 1);
  for (const int member : {0, 2, 3}) {
    const Solution alone =
        solver.solve(model.parameters(), Batch(times[member]).set(speed, {speeds[member]}));
    EXPECT_TRUE(agree(together.states(member), alone.states(), 1e-13));
    EXPECT_EQ(together.outcome(member).stats.rhs_evals, alone.stats().rhs_evals);
  }
}

TEST_P(Solving, BatchesMayChangeWhatTheySet) {
  const Expr u = decay();
  Solver solver(model, options);
  const auto states = [&](const Batch& batch) {
    return Values(solver.solve(model.parameters(), batch).states());
  };
  EXPECT_TRUE(agree(states(Batch(2, {1}).set(u, {1, 3})), {a, 3 * a}));
  EXPECT_TRUE(agree(states(Batch(3, {1}).set(k, {0, 0.5, 1})), {2, 2 * a, 2 * b}));
  EXPECT_TRUE(agree(states(Batch{1}.set(k, {1}).set(u, {5})), 5 * b));
  EXPECT_TRUE(agree(states(Batch{1}.set(u, {5}).set(k, {1})), 5 * b));
  EXPECT_TRUE(agree(states({1}), 2 * a));
}

TEST_P(InterpretedSolving, DenseOutputCoversEachSpanAndOutlivesTheNextSolve) {
  decay();
  options.dense_output = true;
  options.breakpoints = {1};
  Solver solver(model, options);
  const Solution solution = solver.solve(model.parameters(), Batch::ragged({{2}, {-2}, {0}}));
  EXPECT_TRUE(agree(solver.solve(model.parameters().set("k", 1), {2}).at(1), 2 * b));
  for (const double time : {2.0, 0.0, 0.123, 1.0, 1.777}) {
    EXPECT_TRUE(agree(solution.at(time, 0), 2 * std::exp(-time / 2)));
    EXPECT_TRUE(agree(solution.at(-time, 1), 2 * std::exp(time / 2)));
  }
  EXPECT_TRUE(agree(solution.at(0, 2), 2));
  EXPECT_TRUE(refuses([&] { solution.at(2.5); }, {"t = 2.5", "outside"}));
}

TEST_P(InterpretedSolving, StepLimitKeepsWhatWasReached) {
  const Expr u = model.state("u", 0.0);
  rate(u, cos(t));
  options.max_steps = 30;
  options.dense_output = true;
  const Solution solution = solve(model, {0.1, 1000}, options);
  const Outcome outcome = solution.outcome();
  EXPECT_EQ(outcome.status, Status::max_steps);
  EXPECT_EQ(outcome.stats.steps + outcome.stats.rejected_steps, 30);
  EXPECT_TRUE(agree(solution.states()[0], std::sin(0.1)));
  EXPECT_TRUE(std::isnan(solution.states()[1]));
  EXPECT_TRUE(agree(solution.at(outcome.time), std::sin(outcome.time)));
  EXPECT_TRUE(mentions(solution.report(), {"max_steps", "stiff"}));
}

TEST_P(InterpretedSolving, CountersAndReportTellTheWork) {
  decay();
  options.fixed_step = 0.25;
  const Solution solution = solve(model, Batch::ragged({{1}, {2}}), options);
  EXPECT_EQ(solution.outcome(0).stats.steps, 4);
  EXPECT_EQ(solution.stats().steps, 12);
  EXPECT_FALSE(solution.choices().sensitivity);
  // One evaluation starts each member. After that, a step's last is the next one's first. On a linear model
  // an implicit stage takes one to be solved, and one more to confirm that.
  const bool implicit = options.method == Method::esdirk;
  const std::size_t stages = detail::tableau_of(options.method)->last;
  const std::size_t evaluations = 2 + 12 * stages * (implicit ? 2 : 1);
  EXPECT_EQ(
      solution.report(),
      fmt::format("{}{}, on cpu{}\n2 members: 12 steps, 0 rejected, {} evaluations{}\n", name(options.method),
                  !implicit               ? ""
                  : GetParam().has_states ? " (bicgstab)"
                                          : " (dense)",
                  device().is_cpu() ? "" : " and " + device().name(), evaluations,
                  implicit ? ", 12 factorisations" : ""));
}

TEST_P(AdaptiveSolving, EachStateHasItsOwnAbsoluteTolerance) {
  decay();
  const Expr small = model.state("small", 0.0);
  model.derivative(small, 1e-9 * cos(30 * t));
  const auto error = [&](PerState atol) {
    options.atol = std::move(atol);
    return std::abs(solve(model, {2}, options).of(small)[0] - 1e-9 * std::sin(60) / 30);
  };
  EXPECT_LT(error({1e-6, 1e-18}), 1e-17);
  EXPECT_GT(error({1e-6, 1e-6}), 1e-13);
}

TEST_P(AdaptiveSolving, ErrorFollowsTheTolerance) {
  const Expr u = model.state("u", 1.0);
  model.derivative(u, u * cos(t));
  for (const double tolerance : {1e-4, 1e-8, 1e-12}) {
    options.rtol = tolerance;
    options.atol = tolerance;
    EXPECT_TRUE(agree(solve(model, {10}, options).states(), std::exp(std::sin(10)), 10 * tolerance));
  }
}

TEST_P(AdaptiveSolving, OutputTimesDoNotChangeTheSteps) {
  decay();
  const Solution few = solve(model, {2}, options), many = solve(model, linspace(0, 2, 1001), options);
  EXPECT_EQ(many.stats().steps, few.stats().steps);
  EXPECT_EQ(many.states().back(), few.states().back());
}

}  // namespace
}  // namespace costate::test
