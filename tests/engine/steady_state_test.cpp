#include <costate/model_file.hpp>
#include <costate/steady.hpp>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using SteadyStarts = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, SteadyStarts,
                         (Settings{{Method::tsit5, Method::esdirk, Method::bdf}}.only(Target::cpu).all()),
                         EachSetting::label);

// It rests at s / k, and then gets a dose.
TEST_P(SteadyStarts, ComeBeforeTheDose) {
  const Expr x = model.state("x", 0.0), s = model.parameter("s", 3);
  k = model.parameter("k", 0.5);
  rate(x, s - k * x);
  model.at({0.0}, steady_state(model));
  model.at({0.0}, {{x, x + 2}});
  const Evaluation result = evaluate(Batch(2, {1.0}).set(s, {3, 1}), x);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {8 + 4 * a, -16 - 4 * a}));
  EXPECT_TRUE(agree(result.buffer(s).values(), {2, 2}));
  EXPECT_EQ(result.of(x)[0], 0);
}

// The total v x + y is conserved, and at rest k x = y.
TEST_P(SteadyStarts, KeepConservedTotals) {
  const Expr x = model.state("x", 3.0), y = model.state("y", 1.0), v = model.parameter("v", 2);
  k = model.parameter("k", 0.5);
  rate(x, 1e4 * (y - k * x) / v);
  rate(y, 1e4 * (k * x - y));
  model.at({0.0}, steady_state(model));
  const Evaluation result = evaluate({0.0}, x);
  EXPECT_TRUE(
      agree({result.loss(), result.by_parameters()["k"], result.by_parameters()["v"], result.of(y)[0]},
            {2.8, -2.8 / 2.5, 0.2 / 2.5, 1 / 2.5}));
}

/// The first state at rest, and its derivative by p.
std::vector<double> rest_of(const std::string& text) {
  const ModelFile file = ModelFile::parse(text + "\nstart 0 steady");
  const Expr first = file.symbols(ModelFile::Kind::state)[0].value;
  const Evaluation result = Objective(file.model(), {0.0}, first).evaluate(file.model().parameters());
  return {result.loss(), result.by_parameters()["p"]};
}

TEST(SteadyStates, AreThoseThatTheDynamicsReach) {
  // From either start, Newton's method would find the unstable one at 0.
  EXPECT_TRUE(agree(rest_of("param p = 4\nstate x = 1e-6\nx' = p*x - x^3"), {2, 0.25}, 1e-12));
  EXPECT_TRUE(agree(rest_of("param p = 4\nstate x = -0.1\nx' = p*x - x^3"), {-2, -0.25}, 1e-12));
}

TEST(SteadyStates, AreFoundInAnyUnitOfTimeAndBesideSlowModes) {
  for (const char* rate : {"1e-15", "1", "1e12"}) {
    EXPECT_TRUE(agree(rest_of(std::string("param p = 2\nstate x = 1, y = 5\nconst r = ") + rate +
                              "\nx' = 1e-9*r*(y - x)\ny' = r*(p - y)"),
                      {2, 1}, 1e-10))
        << rate;
  }
}

TEST(SteadyStates, AreFoundFromStatesThatHaveOnlyJustLeftZero) {
  Model model;
  const Expr a = model.state("a", 1.0), b = model.state("b", 1e-27), c = model.state("c", 1e-62);
  model.derivative(a, 1e3 * (b - a));
  model.derivative(b, 1e3 * (a - b) + 1e-4 * (c - b));
  model.derivative(c, 1e-4 * (b - c));
  model.at({0.0}, steady_state(model));
  EXPECT_TRUE(agree(solve(model, {0.0}).states(), std::vector(3, 1.0 / 3)));
}

TEST(SteadyStates, HaveDerivativesIfTheStartIsOne) {
  EXPECT_TRUE(agree(rest_of("param p = 0\nstate x = 0\nx' = p - 1e-3*x"), {0, 1000}));
  EXPECT_TRUE(agree(rest_of("param p = 1\nstate x = 1, y = 1\nx' = y - p*x\ny' = p*x - y"), {1, -0.5}));
}

// Every state with no infected is steady. The one that is reached has ln(s / 0.99) = p (s - 1).
TEST(SteadyStates, MayDependOnTheWayThere) {
  const std::vector<double> found =
      rest_of("param p = 2\nstate s = 0.99, i = 0.01\ns' = -p*s*i\ni' = p*s*i - i");
  const double s = found[0];
  EXPECT_NEAR(std::log(s / 0.99), 2 * (s - 1), 1e-7);
  EXPECT_TRUE(agree(found[1], (s - 1) / (1 / s - 2)));
}

TEST(SteadyStates, TakeConstraintsSwitchesAndCrossings) {
  EXPECT_TRUE(
      agree(rest_of("param p = 2\nstate x = 0\nalgebraic z = 3\n2*x' = p - z\n0 = z + z^3 - x"), {10, 13}));
  EXPECT_TRUE(agree(rest_of("param p = 3\nstate x = 0\nx' = select(x > 1, p, 2) - x"), {3, 1}));
  EXPECT_TRUE(agree(rest_of("param p = 3\nconst on = 1\nstate x = 0\nx' = on*p - x\nwhen x rises 1: on = 2"),
                    {6, 2}));
}

TEST(SteadyStates, HaveTheGradientOfALongSolveThroughANetwork) {
  Model model;
  const Expr x = model.state("x", {0.5, -0.5});
  model.derivative(x, 0.3 * model.network("net", mlp({2, 6, 2}))(x) + 1 - x);
  const auto gradient = [&](double end) {
    return Objective(model, {end}, sum(square(x)), {.rtol = 1e-9})
        .evaluate(model.parameters())
        .by_parameters()
        .values();
  };
  const std::vector<double> expected = gradient(80);
  model.at({0.0}, steady_state(model));
  EXPECT_TRUE(agree(gradient(0), expected));
}

TEST(SteadyStates, ThatDoNotExistEndWithAStatus) {
  for (const char* text :
       {"state x = 2, v = 0\nx' = v\nv' = (1 - x^2)*v - x", "state x = 1\nx' = x", "state x = 0\nx' = 1",
        "state x = 1\nx' = exp(-x)", "state x = 1, v = 0\nx' = v\nv' = -x"}) {
    const Solution solution = solve(ModelFile::parse(std::string(text) + "\nstart 0 steady").model(), {1.0});
    EXPECT_EQ(solution.outcome().status, Status::no_steady_state) << text;
    EXPECT_TRUE(mentions(solution.failure(), {"t = 0", "no steady state"}));
  }
}

TEST(SteadyStates, BeginWhereEachBatchDoes) {
  const ModelFile file = ModelFile::parse("state x = 0\nx' = t - x\nstart first steady");
  EXPECT_TRUE(agree(solve(file.model(), file.batch({3, 4})).states(), {3, 3 + std::exp(-1.0)}, 1e-5));
}

TEST(SteadyStates, ThatWashOutStayInTheDomainOfAPower) {
  Model model;
  const Expr k = model.parameter("k", 1), c = model.state("c", 0.7), y = model.state("y", 0.0);
  model.derivative(c, -25 * k * c);
  model.derivative(y, 1 + pow(c, 1.3) / (0.01 + pow(c, 1.3)) - k * y);
  model.at({0.0}, steady_state(model));
  const std::vector<double> rates = linspace(0.6, 1.4, 40);
  const Solution solution = solve(model, Batch(rates.size(), {1.0}).set(k, rates));
  ASSERT_TRUE(solution.ok()) << solution.failure();
  for (std::size_t i = 0; i < rates.size(); ++i) EXPECT_TRUE(agree(solution.of(y, i), 1 / rates[i]));
  Objective objective(model, {1.0}, y, {.sensitivity = Sensitivity::forward});
  EXPECT_TRUE(agree(objective.evaluate(model.parameters()).by_parameters()["k"], -1.0, 1e-5));
}

}  // namespace
}  // namespace costate::test
