// Models with constraints, through the interfaces that hand states from one solve to the next.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

/// The difference d = x - y obeys C d' = -d, and x = d/2 = -y. The matrix is singular, and z^3 + z = x^3 + x.
class HandedConstraints : public testing::Test {
 protected:
  HandedConstraints() {
    model.equation(c * (model.rate(x) - model.rate(y)), y - x);
    model.equation(x + y, 0);
    model.equation(pow(z, 3) + z, pow(x, 3) + x);
  }

  Model model;
  Expr c = model.parameter("C", 2), x = model.state("x", 1.0), y = model.state("y", -1.0);
  Expr z = model.algebraic("z", 0.0);
  const double end = std::exp(-0.5);
};

TEST_F(HandedConstraints, HoldAgainAfterTheHostChangesAState) {
  TimeStepper stepper(model);
  std::vector<double> state{1, -1, 0};
  ASSERT_TRUE(stepper.advance(model.parameters(), 1, state).ok());
  EXPECT_TRUE(agree(state, {end, -end, end}, 1e-5));
  state[0] = 3 * end;
  ASSERT_TRUE(stepper.advance(model.parameters(), 2, state).ok());
  EXPECT_TRUE(agree(state, {2 * end * end, -2 * end * end, 2 * end * end}, 1e-5));
}

TEST_F(HandedConstraints, HoldInEachCellAndItsPullback) {
  CellSolver solver(model);
  std::vector<double> before{3, 1, 0}, after = before, cotangents{0, 0, 1};
  ASSERT_TRUE(solver.advance(model.parameters(), 0, 1, {after}).ok());
  EXPECT_TRUE(agree(after, {end, -end, end}, 1e-5));
  Parameters gradient = zeros_like(model.parameters());
  ASSERT_TRUE(solver.pullback(model.parameters(), 0, 1, {before}, cotangents, gradient).ok());
  EXPECT_TRUE(agree(cotangents, {end / 2, -end / 2, 0}, 1e-5));
  EXPECT_TRUE(agree(gradient["C"], end / 4, 1e-5));
}

TEST_F(HandedConstraints, AreTrainedByMultipleShooting) {
  const std::vector<double> times = linspace(0, 4, 9);
  std::vector<double> values = times;
  for (double& value : values) value = std::exp(-value / 3);
  const Expr seen = model.data("seen");
  Objective objective(model, Batch(times).set(seen, values), squared_error(z, seen));
  const Fit fit = train(objective, {Stage{.optimiser = Lbfgs{}, .shooting = {.points = 3}}});
  EXPECT_TRUE(agree(fit.parameters["C"], 3.0, 1e-3));
}

}  // namespace
}  // namespace costate::test
