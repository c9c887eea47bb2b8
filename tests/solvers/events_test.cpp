// Stops, chains of events, what a solution says about them, and their misuse.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Stops : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    u = decay();
    model.stop_when(falls(u, 0.5));
  }

  Expr u;
};
INSTANTIATE_TEST_SUITE_P(Each, Stops, Settings().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Stops, kernels().all(), EachSetting::label);

TEST_P(Stops, OutputsBeyondAreNanAndTheLastHoldsTheStop) {
  Solver solver(model, options);
  const Solution solution = checked(solver.record(model.parameters(), Batch{4, 1}.until(9)));
  EXPECT_TRUE(solution.ok());
  EXPECT_TRUE(std::isnan(solution.states()[0]));
  EXPECT_TRUE(agree(solution.states().subspan(1), {2 * a, 0.5}));
  EXPECT_EQ(solution.outputs_beyond_stop(), 1);
  EXPECT_TRUE(mentions(solution.report(), {"stopped it at t = 2.77258", "before 1 of the outputs"}));

  EXPECT_TRUE(agree(solver.pullback(solution, std::vector{0.0, 1.0, 1.0}).by_parameters()["k"], -2 * a));
  EXPECT_TRUE(refuses(
      [&] {
        solver.pullback(solution, std::vector{1.0, 1.0, 1.0});
      },
      {"cotangent 0", "stopped", "skip_beyond_stop"}));
}

TEST_P(Stops, DataBeyondFailUnlessTheyAreLeftOut) {
  const Expr measured = model.data("measured");
  const Batch batch = Batch(2, {1, 4}).until(9).set(u, {2, 200}).set(measured, {1, 5, 0, 0});
  const Loss loss{.observed = measured * u, .integral = k * u};
  const Evaluation failed = evaluate(batch, loss);
  EXPECT_EQ(failed.outcome().status, Status::beyond_stop);
  EXPECT_TRUE(failed.outcome(1).ok());
  EXPECT_TRUE(mentions(failed.failure(), {"t = 2.77258", "Options::skip_beyond_stop"}));

  options.skip_beyond_stop = true;
  const Evaluation result = evaluate(batch, loss);
  EXPECT_EQ(result.outputs_beyond_stop(), 1);
  EXPECT_TRUE(agree(result.loss(), 2 * a + 1.5 + 200 * (1 - std::exp(-4.5))));
  EXPECT_TRUE(agree(result.by_parameters()["k"], -2 * a + 1800 * std::exp(-4.5)));
}

using Chains = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Chains, Settings().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Chains, kernels().only(Sensitivity::discrete).all(), EachSetting::label);

TEST_P(Chains, EventsOnOneGuardAndThoseTheySetOffShareItsTime) {
  const Expr x = model.state("x", 0.0), count = model.state("count", 0.0), when = model.state("when", 0.0);
  rate(x, model.parameter("p", 2));
  rate(count, 0);
  rate(when, 0);
  model.when(rises(x, 1), {{x, 0}});
  model.when(rises(x, 1), {{count, count + 1}});
  model.when(rises(count, 2.5), {{when, t}});  // At t = 3 / p.
  model.stop_when(rises(count, 4.5));
  const Evaluation result = evaluate({9}, Loss{.final = 10 * when + t});
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {17.5, -8.75}));
}

using Occurrences = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Occurrences, Settings().only(Target::cpu).all(), EachSetting::label);

TEST_P(Occurrences, KeepToTheirDirectionAndShowInTheDenseSolution) {
  const Expr x = model.state("x", 0.0), v = model.state("v", 1.0), z = model.state("z", 0.0);
  rate(x, v);
  rate(v, -x);
  rate(z, 0);
  const Event up = model.when(rises(x), {}), down = model.when(falls(x), {}),
              both = model.when(crosses(x), {});
  const Event timed = model.at({2, 10, 11}, {{z, z + 1}});
  options.dense_output = true;
  const Solution solution = record({10});
  EXPECT_TRUE(agree(solution.event_times(up), 2 * M_PI));
  EXPECT_TRUE(agree(solution.event_times(down), {M_PI, 3 * M_PI}));
  EXPECT_TRUE(agree(solution.event_times(both), {M_PI, 2 * M_PI, 3 * M_PI}));
  EXPECT_TRUE(agree(solution.event_times(timed), {2, 10}, 0));
  EXPECT_TRUE(agree({solution.at(1.999)[2], solution.at(2)[2], solution.at(10)[2]}, {0, 1, 2}, 0));
  EXPECT_TRUE(agree(record({-4}).event_times(up), -M_PI));  // Directions are those of the solve.
}

TEST_P(Occurrences, NetworkInAGuardAndAnAssignmentPassesTheCheck) {
  const Expr x = model.state("x", 0.0), y = model.state("y", 1.0);
  const Network net = model.network("net", mlp({2, 3, 1}));
  rate(x, 1 + 0.1 * y);
  rate(y, -x * y);
  model.when(rises(x + 0.2 * net({x, y}), 1), {{x, 0.1 * net({t, y})}, {y, y + 1}});
  Objective objective(model, {1.3, 2.6}, square(x) + y, options);
  EXPECT_GE(objective.evaluate(model.parameters()).stats().events, 2);
  const GradientCheck check = check_gradient(objective, model.parameters());
  EXPECT_TRUE(check.ok(1e-5)) << check.report();
}

TEST_P(Occurrences, AssignmentThatIsNotFiniteFails) {
  const Expr u = decay();
  model.at(1, {{u, log(-u)}});
  const Evaluation result = evaluate({1}, k);
  EXPECT_EQ(result.outcome().status, Status::not_finite);
  EXPECT_EQ(result.outcome().time, 1);
}

TEST(EventMisuse, IsRefusedWhereItIsWritten) {
  Model model, other;
  const Expr x = model.state("x", {1, 2}), p = model.parameter("p", 1), foreign = other.state("z", 0.0);
  EXPECT_TRUE(refuses([&] { model.at(1, {{x[0], 1}}); }, {"whole state", "scatter_add"}));
  EXPECT_TRUE(refuses([&] { model.at(1, {{p, x}}); }, {"'p'", "2 x 1"}));
  EXPECT_TRUE(refuses([&] { model.at(1, {{p, 1}, {p, 2}}); }, {"twice"}));
  EXPECT_TRUE(refuses([&] { model.at(1, {{p, foreign}}); }, {"another model"}));
  EXPECT_TRUE(refuses([&] { model.at(NAN, {}); }, {"times", "finite"}));
  EXPECT_TRUE(refuses([&] { model.at(x[0], {}); }, {"times", "not on time, states"}));
  EXPECT_TRUE(refuses([&] { model.when(rises(x), {}); }, {"one number", "2 x 1"}));
  EXPECT_TRUE(refuses([&] { model.when(rises(x[0] > 1), {}); }, {"not a condition"}));
  EXPECT_TRUE(refuses(
      [&] {
        model.input("u", {{0, 0}, {1, 2}}, Interpolation::held);
      },
      {"'u'", "must increase"}));
  EXPECT_TRUE(refuses([&] { model.input("u", {0, 1}, p, Interpolation::held); }, {"1 values for 2 times"}));
  model.derivative(x, -x);
  EXPECT_EQ(solve(model, {1}).stats().events, 0);
}

TEST(EventMisuse, InABatchIsRefused) {
  Model model;
  const Expr x = model.state("x", 1.0), amount = model.data("amount");
  const Expr input = model.input("input", {{0}, {1}}, Interpolation::held);
  model.derivative(x, -x);
  const Event dose = model.at({1, 2}, {{x, x + amount}}), crossing = model.when(falls(x), {});
  const auto solving = [&](const Batch& batch) { return [&, batch] { solve(model, batch); }; };
  EXPECT_TRUE(refuses(solving({3}), {"'amount'", "does not set"}));
  EXPECT_TRUE(refuses(solving(Batch{3}.set(amount, {1})), {"'amount'", "1 values", "2 times"}));
  EXPECT_TRUE(refuses(solving(Batch{3}.schedule(crossing, {{1}})), {"timed event"}));
  EXPECT_TRUE(refuses(solving(Batch{3}.set(input, {1})), {"Batch::series"}));
  EXPECT_TRUE(refuses(solving(Batch{-3}.before({0})), {"forward"}));
  EXPECT_TRUE(refuses(solving(Batch{1, 2}.until(2.5).start(3)), {"beyond that of Batch::until"}));
  EXPECT_TRUE(refuses([&] { Batch(3, {1}).schedule(dose, {{1}, {2}}); }, {"2 lists", "3 members"}));
  EXPECT_TRUE(refuses([&] { Batch{1, 3}.until(2); }, {"between"}));
  EXPECT_TRUE(refuses([&] { Batch{1}.until(2).before({1}); }, {"no output 1"}));
  EXPECT_TRUE(refuses(
      [&] {
        Objective(model, Batch{3}.set(amount, {1, 2}), x * amount);
      },
      {"'amount'", "its event's times"}));
}

}  // namespace
}  // namespace costate::test
