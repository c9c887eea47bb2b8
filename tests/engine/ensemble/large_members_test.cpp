// Ensembles whose members have wide networks, many states or sparse stiff equations, beside the host.
#include <cmath>

#include "src/base/random.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

class LargeMembers : public EachTarget {
 protected:
  /// The members' spans differ, so that the threads of a warp end at different times.
  void start_members(std::size_t members, double low, double high) {
    detail::Random random(1);
    std::vector<double> values(members * y.size()), starts(members);
    for (double& value : values) value = low + (high - low) * random.uniform();
    for (double& start : starts) start = 0.4 * random.uniform();
    batch = Batch(members, {0.5, 1.0}).starts(starts).set(y, values);
  }

  Evaluation evaluate(bool as_kernel) const {
    Options chosen = options;
    if (as_kernel) chosen.ensemble.devices = {device()};
    const Evaluation result =
        Objective(model, batch, sum(square(y - 0.5)), chosen).evaluate(model.parameters());
    EXPECT_TRUE(result.ok()) << result.failure();
    return result;
  }

  Evaluation expect_same_as_host(double tolerance) const {
    const Evaluation there = evaluate(true), here = evaluate(false);
    EXPECT_EQ(there.choices().backend, Backend::kernel) << there.choices().note;
    EXPECT_TRUE(agree(there.loss(), here.loss(), tolerance));
    EXPECT_TRUE(agree(there.by_parameters().values(), here.by_parameters().values(), tolerance));
    return there;
  }

  /// Each species turns into the one `by` places further on, at a rate that its neighbour raises.
  void use_reactions(int species, int by, double decades) {
    std::vector<double> rates(species);
    for (int i = 0; i < species; ++i) rates[i] = std::pow(10, decades * (i * 5 % species) / species);
    y = model.state("y", std::vector<double>(species));
    const auto turned = [&](const Expr& ring, int cut) {
      return concat({slice(ring, cut, species - cut), slice(ring, 0, cut)});
    };
    const Expr outflow = model.parameter("k", rates, {species, 1}) * y * (1 + turned(y, 1));
    model.derivative(y, turned(outflow, species - by) - outflow);
  }

  Model model;
  Expr y;
  Batch batch{1.0};
  Options options{.sensitivity = Sensitivity::discrete, .rtol = 1e-8};
};

TEST_P(LargeMembers, ShareTheProductsOfAWideNetwork) {
  y = model.state("y", std::vector<double>(3));
  model.derivative(y, 3 * model.network("net", mlp({3, 50, 61, 3}, Activation::tanh))(y) - y);
  start_members(37, -1, 1);
  options.ensemble.tape_steps = 4;
  expect_same_as_host(1e-6);
}

TEST_P(LargeMembers, ShareThemInFloatAndThroughEvents) {
  y = model.state("y", std::vector<double>(2));
  model.derivative(y, model.network("net", mlp({2, 12, 33, 2}, Activation::tanh))(y) + 2);
  model.when(rises(y[0], 1.1), {{y, y / 2}});
  start_members(37, 0, 1);
  options = {.sensitivity = Sensitivity::discrete, .rtol = 1e-5, .ensemble = {.precision = Precision::f32}};
  EXPECT_GT(expect_same_as_host(3e-4).stats().events, 10);
}

TEST_P(LargeMembers, MayHaveManyStates) {
  use_reactions(70, 1, 0.5);
  start_members(3, 0.5, 1.5);
  expect_same_as_host(1e-6);
}

// The threads of a warp end their solves one by one, and must meet again to sum the gradient.
TEST_P(LargeMembers, SumTheirGradientAfterUnequalNumbersOfSteps) {
  options = {.rtol = 1e-6, .atol = 1e-6};
  for (const int species : {9, 13}) {
    model = {};
    use_reactions(species, 1, 1);
    start_members(70, 0.5, 1.5);
    expect_same_as_host(1e-5);
  }
}

TEST_P(LargeMembers, AreFactorisedByTheirPattern) {
  use_reactions(34, 3, 5);
  start_members(3, 0.5, 1.5);
  options.rtol = 1e-6;
  EXPECT_EQ(expect_same_as_host(1e-4).choices().method, Method::esdirk);
}

TEST_P(LargeMembers, KeepCostlyFactorsThroughAStepOnTheWayBack) {
  y = model.state("y", std::vector<double>(20));
  model.derivative(y, 30 * model.network("net", mlp({20, 8, 20}, Activation::tanh))(y) - 300 * y +
                          100 * sin(5 * model.time()));
  start_members(3, -1, 1);
  options.method = Method::esdirk;
  options.rtol = 1e-7;
  expect_same_as_host(1e-5);
}

TEST_P(LargeMembers, TakeRosenbrockStepsIfTheyNeedNoDerivative) {
  use_reactions(12, 5, 5);
  start_members(3, 0.5, 1.5);
  const Solution there = solve(model, batch, {.rtol = 1e-7, .ensemble = {.devices = {device()}}});
  EXPECT_EQ(there.choices().method, Method::rosenbrock);
  EXPECT_TRUE(agree(there.states(), solve(model, batch, {.method = Method::bdf, .rtol = 1e-10}).states()));
}

// The ends of a step are nearly exact however long it is, so only the interpolant's own estimate limits it.
TEST_P(LargeMembers, RosenbrockStepsInterpolateAStiffStateThatIsDriven) {
  y = model.state("y", 2.0);
  model.derivative(y, -1e9 * (y - 2 - sin(model.time())) + cos(model.time()));
  const std::vector<double> times = linspace(0.1, 10, 100);
  std::vector<double> exact = times;
  for (double& value : exact) value = 2 + std::sin(value);
  const Solution solution =
      solve(model, times, {.method = Method::rosenbrock, .rtol = 1e-8, .ensemble = {.devices = {device()}}});
  EXPECT_EQ(solution.choices().method, Method::rosenbrock);
  EXPECT_TRUE(agree(solution.states(), exact, 3e-8));
  EXPECT_LT(solution.stats().steps, 150);
  EXPECT_EQ(solve(model, times, {.method = Method::rosenbrock}).choices().method, Method::esdirk);
}

TEST_P(LargeMembers, RosenbrockStepsStartWhereTheRateIsInfinitelySteepInTime) {
  y = model.state("y", 0.0);
  model.derivative(y, -1e9 * (y - sqrt(1 - exp(-model.time()))));
  const Solution solution =
      solve(model, {1.0}, {.method = Method::rosenbrock, .atol = 1e-9, .ensemble = {.devices = {device()}}});
  EXPECT_EQ(solution.choices().method, Method::rosenbrock);
  EXPECT_TRUE(agree(solution.states(), std::sqrt(1 - std::exp(-1.0))));
}

// The step at which a pivot would be zero is refused, and the next ones are not.
TEST_P(LargeMembers, AvoidAPivotOfZero) {
  y = model.state("y", std::vector<double>(8, 1));
  model.derivative(y, model.parameter("k", 1.0) * y);
  options = {.method = Method::esdirk,
             .sensitivity = Sensitivity::discrete,
             .rtol = 1e-8,
             .first_step = 1 / 0.184,
             .ensemble = {.devices = {device()}}};
  const Evaluation result = Objective(model, {6.0}, y[7], options).evaluate(model.parameters());
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {std::exp(6.0), 6 * std::exp(6.0)}));
}

TEST_P(LargeMembers, GoToTheHostIfTheyProveStiffAndAreAllCoupled) {
  y = model.state("y", std::vector<double>(33));
  model.derivative(y, model.parameter("k", 1e5) * (sum(y) / 33 - y));
  start_members(2, 0, 1);
  options = {.rtol = 1e-5, .probe = false};
  const Evaluation result = evaluate(true);
  EXPECT_TRUE(mentions(result.choices().note, {"stiff states that are all coupled"}));
  EXPECT_TRUE(agree(result.loss(), evaluate(false).loss(), 1e-5));
}

INSTANTIATE_TEST_SUITE_P(Kernel, LargeMembers, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

}  // namespace
}  // namespace costate::test
