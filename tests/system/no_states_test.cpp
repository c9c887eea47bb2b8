// Models with no ODE in them.
#include "src/train/objective/residuals.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class NoStates : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(Each, NoStates, Settings().only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Stiff, NoStates,
                         (Settings{{Method::automatic, Method::esdirk, Method::bdf}}).only(Target::cpu).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, NoStates, kernels({Method::automatic}).all(), EachSetting::label);

TEST_P(NoStates, ALineHasTheGradientOfItsClosedForm) {
  const Expr x = model.data("x"), y = model.data("y"), shift = model.feature("shift");
  const Network line = model.network("line", mlp({1, 1}), device());
  Batch batch = Batch::ragged({{0, 0}, {2}}).set(x, {1, 2, 3}).set(y, {1, NAN, 4}).set(shift, {0, 1});
  Objective objective(model, batch, squared_error(line(x) + shift + t, y), options);
  const Evaluation result = checked(objective.evaluate(model.parameters().set(std::vector{2.0, 1.0})));
  EXPECT_TRUE(agree(result.loss(), 2 * 2 + 6 * 6));
  EXPECT_TRUE(agree(result.by_parameters().values(), {2 * 2 + 2 * 6 * 3, 2 * 2 + 2 * 6}));
}

class NoStatesOnCpu : public testing::Test {
 protected:
  Model model;
  Expr t = model.time(), k = model.parameter("k", 2);
  Options options{.by_initial = true, .compile = false};
};

TEST_F(NoStatesOnCpu, TheSolutionIsEmptyAndAnIntegralIsAQuadrature) {
  Solver solver(model, options);
  const Solution solution = solver.record(model.parameters(), {1, 2});
  EXPECT_TRUE(solution.ok());
  EXPECT_EQ(solution.state_size(), 0);
  EXPECT_TRUE(solution.states(0).empty());
  EXPECT_EQ(solver.pullback(solution, {}).by_parameters()["k"], 0);
  EXPECT_TRUE(solver.jacobian(model.parameters(), {1, 2}).values.empty());
  EXPECT_TRUE(solver.jvp(model.parameters(), {1, 2}, {.end = 1}).values.empty());

  const Evaluation area =
      Objective(model, {3}, Loss{.integral = square(k * t)}, options).evaluate(model.parameters());
  EXPECT_TRUE(agree({area.loss(), area.by_parameters()["k"], area.by_end()}, {36, 36, 36}));
}

TEST_F(NoStatesOnCpu, EventsCanStillAssignToParameters) {
  model.at({1}, {{k, square(k)}});
  const Objective objective(model, {0.5, 2}, square(k), options);
  const detail::Linearisation at = detail::Residuals(objective).at(model.parameters(), objective.batch());
  EXPECT_EQ(at.residuals, (std::vector<double>{2, 4}));
  EXPECT_TRUE(agree(at.jacobian, {1, 4}));
}

TEST_F(NoStatesOnCpu, ANetworkLearnsAFunctionOfFeatures) {
  const Expr x = model.feature("x"), y = model.feature("y");
  const Network net = model.network("net", mlp({1, 8, 1}));
  const std::vector<double> inputs = linspace(-2, 2, 20);
  std::vector<double> sines = inputs;
  for (double& value : sines) value = std::sin(value);
  Objective objective(model, Batch(20, {0}).set(x, inputs).set(y, sines), square(net(x) - y), options);
  const Fit fit = train(objective, Lbfgs{}, {.iterations = 200});
  const Prediction between = predict(model, fit.parameters, Batch(2, {0}).set(x, {-1, 0.5}), net(x));
  EXPECT_TRUE(agree(between.values(), {std::sin(-1), std::sin(0.5)}, 0.01));
}

}  // namespace
}  // namespace costate::test
