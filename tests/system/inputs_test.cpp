// Inputs from time series, and event times and amounts that members have for themselves.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Inputs : public EachSetting {
 protected:
  Expr control(const std::string& name, Interpolation interpolation) {
    return model.input(name, {0, 1, 2, 3}, model.parameter(name + "_values", {1, 2, 0, 4}, {4, 1}),
                       interpolation);
  }
  static double cubic(double x) { return 1 + x * (2 + x * (x - 3)); }

  Expr u = model.state("u", 0.0);
};
using CompiledInputs = Inputs;
INSTANTIATE_TEST_SUITE_P(Each, Inputs, Settings().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, CompiledInputs, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, CompiledInputs, kernels().all(), EachSetting::label);

TEST_P(Inputs, HeldAndLinearKeepTheirEndsInBothDirections) {
  const Series series{{1, 2, 4}, {3, 5, -1}};
  const Expr v = model.state("v", 0.0), held = model.input("held", series, Interpolation::held);
  rate(u, held);
  rate(v, model.input("linear", series, Interpolation::linear));
  EXPECT_TRUE(agree(record({0.5, 2, 3, 5}).states(), {1.5, 1.5, 6, 7, 11, 10.5, 15, 10}));
  EXPECT_TRUE(agree(record(Batch{1.5, 0}.start(4)).states(), {-11.5, -6.25, -16, -11}));
  EXPECT_EQ(evaluate(Batch{0, 2, 2, 4}.before({1}), held).loss(), 3 + 3 + 5 - 1);
}

TEST_P(Inputs, CubicReproducesPolynomials) {
  const Expr input = model.input("input", {{0}, {0}}, Interpolation::cubic),
             expected = model.data("expected");
  rate(u, 0);
  const std::vector<double> times{0.1, 0.8, 1.9, 2.95};
  const std::vector<std::pair<std::vector<double>, std::function<double(double)>>> cases{
      {{0, 0.4, 1, 1.1, 2.5, 3}, cubic},
      {{0, 1, 2.5, 3}, cubic},
      {{0, 2, 3}, [](double x) { return x * x - x; }},
      {{0, 3}, [](double x) { return 1 - x; }}};
  for (const auto& [knots, function] : cases) {
    const auto at = [&function = function](std::vector<double> values) {
      for (double& value : values) value = function(value);
      return values;
    };
    EXPECT_LT(evaluate(Batch(times).series(input, {{knots, at(knots)}}).set(expected, at(times)),
                       abs(input - expected))
                  .loss(),
              1e-12);
  }
}

TEST_P(CompiledInputs, HeldAndLinearValuesThatAreParametersHaveAGradient) {
  const Expr held = control("held", Interpolation::held);
  rate(u, square(held) + control("linear", Interpolation::linear));
  const Evaluation result = evaluate({3}, u);
  EXPECT_TRUE(agree(result.loss(), 5 + 4.5));
  EXPECT_TRUE(agree(result.by_parameters().values(), {2, 4, 0, 0, 0.5, 1, 1, 0.5}));
}

TEST_P(CompiledInputs, SplineThroughParametersGivesTheRuleOfThreeEighths) {
  rate(u, control("cubic", Interpolation::cubic));
  const Evaluation result = evaluate({3}, u);
  EXPECT_TRUE(agree(result.loss(), 33.0 / 8));
  EXPECT_TRUE(agree(result.by_parameters().values(), {3.0 / 8, 9.0 / 8, 9.0 / 8, 3.0 / 8}));
}

TEST_P(CompiledInputs, MembersHaveTheirOwnSeriesTimesAndAmounts) {
  k = model.parameter("k", 0.5);
  const Expr inflow = model.input("inflow", {{0}, {0}}, Interpolation::held), amount = model.data("amount");
  const Expr fraction = model.parameter("fraction", 0.8);
  rate(u, inflow - k * u);
  const Event dose = model.at({}, {{u, u + fraction * amount}});
  Batch batch = Batch::ragged({{2}, {2}, {3}});
  batch.starts({0, 0, 1}).schedule(dose, {{1, 0}, {}, {0.5, 2, 9}}).set(amount, {1, 2, 7, 3, 7});
  batch.series(inflow, {{{0}, {0}}, {{0, 1}, {1, 0}}, {{0}, {0}}});
  // The second member has (a - b) / k, which is (exp(-k) - exp(-2 k)) / k.
  const Evaluation result = evaluate(batch, u);
  EXPECT_TRUE(agree(result.loss(), 0.8 * (4 * a + 2 * b) + 2 * (a - b)));
  EXPECT_TRUE(agree(result.by_parameters().values(),
                    {-0.8 * (4 * a + 4 * b) + 2 * (2 * b - a) - 4 * (a - b), 4 * a + 2 * b}));
}

TEST_P(Inputs, OneScheduleServesAllMembers) {
  const Expr amount = model.data("amount", {2, 1});
  rate(u, 0);
  model.at({1, 2}, {{u, amount[0] * u + amount[1]}});
  EXPECT_TRUE(agree(record(Batch(2, {3}).set(u, {1, 2}).set(amount, {2, 1, 10, 5})).states(), {35, 55}, 0));
  EXPECT_TRUE(agree(record(Batch(2, {3}).set(amount, {2, 1, 10, 5, 0, 3, 1, 1})).states(), {15, 4}, 0));
}

TEST_P(Inputs, MembersHaveTheirOwnParameterForATime) {
  const Expr s = model.parameter("s", 0), v = model.state("v", 0.0);
  rate(u, v);
  rate(v, 0);
  model.at(concat({s, 2 * s}), {{v, v + t}});  // u = s (3 - s) + 2 s (3 - 2 s), for those that are reached.
  const Evaluation result = evaluate(Batch(3, {3}).set(s, {1, 2, 4}), u);
  EXPECT_TRUE(agree(result.loss(), 6));
  EXPECT_TRUE(agree(result.buffer(s).values(), {-1, -1, 0}));
}

TEST_P(Inputs, CrossingThatAKnotSetsOffDoesNotMove) {
  const Expr level = model.parameter("level", 1),
             inflow = model.input("inflow", {{0, 1}, {0, 2}}, Interpolation::held);
  rate(u, 1);
  model.when(rises(inflow + 0.1 * u, level), {{u, 3 * u}});
  const Evaluation result = evaluate({2}, u);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["level"], result.of(u)[0]}, {4, 0, 3}));
}

}  // namespace
}  // namespace costate::test
