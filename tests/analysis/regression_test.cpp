// Sparse regression. What is "learned" is mostly a formula with an error in it, so that no test waits for
// training.
#include <cmath>
#include <sstream>

#include "src/analysis/regression/subsets.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Names = std::vector<std::string>;

std::string text_of(const Equation& equation) { return (std::ostringstream() << equation).str(); }

std::vector<double> map(const std::vector<double>& inputs, const std::function<double(double)>& function) {
  std::vector<double> values = inputs;
  for (double& value : values) value = function(value);
  return values;
}

TEST(Monomials, AreNamedByTheirPowersInOrderOfDegree) {
  Model model;
  const Expr x = model.parameter("x", 2), y = model.parameter("y", 3);
  Names names;
  std::vector<Expr> values;
  for (const NamedExpr& term : monomials({{"x", x}, {"y", y}}, 3))
    names.push_back(term.name), values.push_back(term.value);
  EXPECT_EQ(names, (Names{"1", "x", "y", "x^2", "x*y", "y^2", "x^3", "x^2*y", "x*y^2", "y^3"}));
  EXPECT_TRUE(agree(predict(model, model.parameters(), {0}, concat(values)).values(),
                    {1, 2, 3, 4, 6, 9, 8, 12, 18, 27}, 1e-15));
  EXPECT_EQ(monomials(std::vector<NamedExpr>(4, {"x", x}), 5).size(), 126);
  EXPECT_TRUE(refuses([&] { monomials({{"x", x}}, -1); }, {"degree is -1"}));
  EXPECT_TRUE(refuses([&] { monomials(std::vector<NamedExpr>(30, {"x", x}), 30); }, {"more than 10000"}));
}

TEST(Equations, PrintTheirSignsAndAConstant) {
  EXPECT_EQ(text_of({"f", {"1", "x", "x*y"}, {-2, 0.5, -3}}), "f = -2 + 0.5 x - 3 x*y");
  EXPECT_EQ(text_of({"f", {}, {}}), "f = 0");
}

TEST(Subsets, TheBestPairNeedNotHoldTheBestColumnAndScalesDoNotMatter) {
  const std::vector<std::vector<double>> columns{{1, 1, 0.1}, {1e-200, 0, 0}, {0, 0, 0}, {0, 1e200, 0}};
  const auto sets = detail::best_subsets(columns, std::vector{3.0, 3.0, 0.0}, 5, 1);
  ASSERT_EQ(sets.size(), 4);  // Any four are dependent.
  EXPECT_EQ(sets[1][0].columns, std::vector{0});
  EXPECT_TRUE(agree(sets[1][0].coefficients, 6 / 2.01, 1e-14));
  EXPECT_EQ(sets[2][0].columns, (std::vector{1, 3}));
  EXPECT_TRUE(
      agree({sets[2][0].coefficients[0] * 1e-200, sets[2][0].coefficients[1] * 1e200}, {3, 3}, 1e-14));
}

/// The data are those of u' = 2 u - 0.5 u^2 from u(0) = 0.2.
class Regress : public OnTarget {
 protected:
  static double logistic(double start, double time) {
    return 4 / (1 + (4 / start - 1) * std::exp(-2 * time));
  }

  Regression run(const Expr& learned, const std::vector<NamedExpr>& library,
                 const RegressionOptions& options = {}) {
    return regress(Objective(model, batch, squared_error(u, seen), {.compile = false}), model.parameters(),
                   learned, library, options);
  }

  Model model;
  Expr start = model.parameter("start", 0.25), u = model.state("u", start), seen = model.data("seen");
  std::vector<double> times = linspace(0, 4, 21);
  Batch batch = Batch(times).set(seen, map(times, [](double time) { return logistic(0.2, time); }));
  std::vector<NamedExpr> powers = monomials({{"u", u}}, 4);
};

TEST_F(Regress, TheDataCorrectTheCoefficientsAndTheOtherParameters) {
  const Expr inner = model.parameter("inner", 2.1),
             learned = inner * u - 0.52 * square(u) + 0.05 * sin(3 * u);
  model.derivative(u, learned);
  const Regression result = run(learned, powers);
  ASSERT_EQ(result.equations.size(), 1);
  EXPECT_EQ(result.equations[0].terms, (Names{"u", "u^2"}));
  EXPECT_TRUE(agree(result.equations[0].coefficients, {2, -0.5}, 1e-5));
  EXPECT_LT(result.loss, 1e-9);

  const Parameters refitted = result.model.parameters();
  EXPECT_TRUE(agree({refitted["start"], refitted["inner"], refitted["f[0]: u^2"]}, {0.2, 2.1, -0.5}, 1e-5));
  EXPECT_TRUE(
      agree(predict(result.model, refitted, Batch{0}.set(u, {10}), result.value).values(), -30, 1e-5));
  EXPECT_EQ(model.parameters()["start"], 0.25);
}

TEST_F(Regress, AParameterInsideATermIsRefittedToo) {
  const Expr capacity = model.parameter("capacity", 3.9), learned = 2.1 * u - 0.52 * square(u);
  model.derivative(u, learned);
  const Regression result = run(learned, {{"sin(u)", sin(u)}, {"growth", u * (1 - u / capacity)}});
  EXPECT_EQ(result.equations[0].terms, Names{"growth"});
  EXPECT_TRUE(
      agree({result.equations[0].coefficients[0], result.model.parameters()["capacity"]}, {2, 4}, 1e-5));
}

TEST_F(Regress, ANetworkOnAGpuIsTakenOutOfTheModel) {
  use(Target::simulated);
  const Network net =
      model.network("net", mlp({1, 6, 1}, Activation::tanh, {.last_layer_scale = 0.1}), device());
  const Expr learned = net(u);
  model.derivative(u, 2 * u + 4 * learned);
  Objective objective(model, batch, {.observed = square(u - seen), .penalty = 1e-6 * net.squared_weights()});
  const Regression result = regress(objective, model.parameters(), learned, powers, {.name = "loss"});
  EXPECT_EQ(result.equations[0].terms, Names{"u^2"});
  EXPECT_TRUE(agree(result.equations[0].coefficients, -0.125, 1e-5));
  EXPECT_EQ(result.model.parameters().size(), 2);
  EXPECT_EQ(solve(result.model, times).choices().devices, std::vector{Device::cpu()});
}

TEST_F(Regress, OneOutputOfSeveralIsReplacedWhereverItIsUsed) {
  const Expr both = concat({u, square(u)}) * model.array({2, -0.45}, {2, 1}),
             other = model.state("other", {0, 0});
  model.derivative(u, sum(both));
  model.derivative(other, both[1]);
  const Regression result = run(both[1], powers);
  EXPECT_EQ(result.equations[0].terms, Names{"u^2"});
  // The integral of -u^2 / 2 is the change of u, less that of 2 u.
  const double integral = logistic(0.2, 1) - 0.2 - 4 * std::log((std::exp(2.0) + 19) / 20);
  EXPECT_TRUE(agree(solve(result.model, {1}).of(other), {integral, integral}, 1e-5));
}

TEST_F(Regress, MembersKeepTheirOwnParametersAndAnIdleOutputGetsNoTerms) {
  const Expr rest = model.state("rest", 1.0), learned = concat({1.9 * u - 0.5 * square(u), 0.01 * cos(u)});
  model.derivative(u, learned[0]);
  model.derivative(rest, learned[1]);
  std::vector<double> data = batch.values(seen);
  for (const double time : times) data.push_back(time == 1 ? NAN : logistic(6, time));
  const Objective objective(model, Batch(2, times).set(seen, data).set(start, {0.3, 5}),
                            squared_error(u, seen) + square(rest - 1));
  const Regression result = regress(objective, model.parameters(), learned, powers);
  EXPECT_EQ(result.equations[0].terms, (Names{"u", "u^2"}));
  EXPECT_EQ(text_of(result.equations[1]), "f[1] = 0");
  EXPECT_TRUE(agree(result.batch.values(start), {0.2, 6}, 1e-5));
}

TEST(RegressOnAGrid, AllCellsShareOneEquationForEachColumn) {
  Model model;
  const Expr x = model.array({1e-3, 2e-3, 3e-3, 5e-3}, {4, 1}), seen = model.data("seen", {4, 2});
  const Expr learned = select(model.array({1, 0}, {1, 2}), 0.9e9 * pow(x, 3), 7 + sin(x));
  const Objective objective(model, Batch{0}.set(seen, {1, 7, 8, 7, 27, 7, 125, 7}), square(learned - seen));
  const Regression result =
      regress(objective, model.parameters(), learned, monomials({{"x", x}}, 3), {.max_terms = 2});
  EXPECT_EQ(text_of(result.equations[0]), "f[0] = 1e+09 x^3");
  EXPECT_EQ(text_of(result.equations[1]), "f[1] = 7");
}

TEST_F(Regress, MisuseIsNamed) {
  const Expr learned = sin(u);
  model.derivative(u, learned);
  EXPECT_TRUE(refuses([&] { run(cos(u), powers); }, {"regress", "no derivative, event or loss uses"}));
  EXPECT_TRUE(refuses([&] { run(u, powers); }, {"is a symbol"}));
  EXPECT_TRUE(refuses([&] { run(learned, {}); }, {"no terms"}));
  EXPECT_TRUE(refuses([&] { run(learned, {{"u", u}, {"u", 2 * u}}); }, {"two terms named 'u'"}));
  EXPECT_TRUE(refuses([&] { run(learned, {{"pair", concat({u, u})}}); }, {"'pair'", "2 x 1"}));
  EXPECT_TRUE(refuses([&] { run(learned, {{"1/t", 1 / model.time()}}); }, {"'1/t'", "inf"}));
  EXPECT_TRUE(refuses([&] { run(learned, {{"t", Model().time()}}); }, {"'t'", "another model"}));
  EXPECT_TRUE(refuses([&] { run(learned, powers, {.max_terms = 0}); }, {"max_terms is 0"}));
  EXPECT_TRUE(
      refuses([&] { regress(Objective(model, batch, abs(u - seen)), model.parameters(), learned, powers); },
              {"not a sum of squares"}));
}

}  // namespace
}  // namespace costate::test
