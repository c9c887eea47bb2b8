// Training within constraints, on problems of optimal control whose solutions are known.
#include <gtest/gtest.h>

#include <cmath>
#include <costate/costate.hpp>

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// A mass that a force moves for a unit of time, at the least effort. Lengths are in the given unit.
struct Mass {
  Mass(int knots, double speed, double unit = 1)
      : values(model.parameter("force", Vector(knots), {knots, 1})),
        force(model.input("u", linspace(0, 1, knots), values, Interpolation::linear)),
        x(model.state("x", 0.0)),
        v(model.state("v", speed * unit)) {
    model.derivative(x, v);
    model.derivative(v, unit * force);
  }

  Model model;
  Expr values, force, x, v;
  Loss effort{.integral = square(force) / 2};
};

TEST(TrainingWithConstraints, BringsAMassToRestInAnyUnitsByEachOptimiser) {
  for (const auto& [optimiser, unit] :
       {std::pair<Optimiser, double>(Lbfgs{}, 1), {Lbfgs{}, 1e-6}, {Newton{}, 1e6}}) {
    const Mass mass(5, 0, unit);
    Objective objective(mass.model, {1.0}, mass.effort);
    const Fit fit = train(objective, optimiser, {.constraints = {{mass.x, unit, unit}, {mass.v, 0, 0}}});
    EXPECT_TRUE(fit.ok());
    EXPECT_LE(fit.violation, 1e-5);
    EXPECT_TRUE(agree(fit.parameters.values(), {6, 3, 0, -3, -6}, 1e-3)) << unit;
    EXPECT_TRUE(agree(fit.loss, 6, 1e-4)) << unit;
  }
}

// Bryson and Denham's problem. With the limit l, the least effort is 4 / (9 l).
TEST(TrainingWithConstraints, KeepsAPathWithinItsLimitBetweenTheOutputs) {
  const Mass mass(10, 1);
  Objective objective(mass.model, {1.0}, mass.effort);
  const Fit fit = train(objective, Lbfgs{},
                        {.constraints = {{mass.x, 0, 0},
                                         {mass.v, -1, -1},
                                         {.value = mass.x, .upper = 1.0 / 9, .where = Constraint::path}}});
  EXPECT_TRUE(fit.ok());
  EXPECT_TRUE(agree(fit.loss, 4, 1e-4));
  EXPECT_LE(std::ranges::max(solve(mass.model, fit.parameters, linspace(0, 1, 5000)).of(mass.x)),
            (1 + 2e-5) / 9);
}

TEST(TrainingWithConstraints, HoldsForEachMemberAndOnlyWhereItBinds) {
  Model model;
  const Expr speed = model.parameter("speed", 0.0), x = model.state("x", 0.0), seen = model.data("seen");
  model.derivative(x, speed);
  Objective objective(model, Batch::ragged({{1.0}, {2.0}}).set(speed, {0}).set(seen, {1, 5}),
                      square(x - seen));
  int calls = 0;
  const auto count = [&](const Progress& now) {
    return calls += static_cast<int>(now.batch.values(speed).size()), true;
  };
  for (const Constraint::Where where : {Constraint::end, Constraint::path}) {
    const Fit fit = train(objective, Lbfgs{}, {.constraints = {{x, -10, 3, where}}, .callback = count});
    EXPECT_TRUE(agree(fit.batch.values(speed), {1, 1.5}, 1e-4));
    EXPECT_TRUE(agree(fit.loss, 4, 1e-3));
  }
  EXPECT_GT(calls, 0);
}

TEST(TrainingWithConstraints, SaysSoIfTheyCannotHold) {
  const Mass mass(2, 0);
  Objective objective(mass.model, {1.0}, mass.effort);
  const Fit fit = train(objective, Lbfgs{}, {.bounds = {{"force", -1, 1}}, .constraints = {{mass.x, 1}}});
  EXPECT_EQ(fit.stop, StopReason::infeasible);
  EXPECT_FALSE(fit.ok());
  EXPECT_TRUE(agree(fit.violation, 0.5));
}

TEST(TrainingWithConstraints, RefusesWhatItCannotKeep) {
  Mass mass(2, 0);
  const Expr seen = mass.model.data("seen");
  Objective objective(mass.model, {1.0}, mass.x);
  const auto refused = [&](const Stage& stage, const Constraint& constraint, std::string_view words) {
    return refuses([&] { train(objective, {stage}, {.constraints = {constraint}}); }, {words});
  };
  EXPECT_TRUE(refused({Lbfgs{}}, {mass.x}, "one must be finite"));
  EXPECT_TRUE(refused({Lbfgs{}}, {mass.x, 2, 1}, "limits 2 and 1"));
  EXPECT_TRUE(refused({Lbfgs{}}, {mass.x - seen, 0}, "data 'seen'"));
  EXPECT_TRUE(refused({Lbfgs{}}, {Model().time(), 0}, "another model"));
  EXPECT_TRUE(refused({.optimiser = Lbfgs{}, .horizon = 0.5}, {mass.x, 0}, "whole span"));
}

}  // namespace
}  // namespace costate::test
