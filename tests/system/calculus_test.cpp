// Derivatives inside the equations, and what goes with them: noise, and inputs that are arrays or have a
// rate.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "tests/support/agree.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// At the declared states and parameters.
Vector values_of(const Model& model, const Expr& expr, const Batch& batch = {0.0},
                 const Options& options = {}) {
  return predict(model, model.parameters(), batch, expr, options).values();
}

class Calculus : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(On, Calculus, Settings().only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Calculus, kernels().all(), EachSetting::label);

TEST_P(Calculus, HamiltonsEquationsGiveAnOscillator) {
  const Expr w = model.parameter("w", 2), q = model.state("q", 1), p = model.state("p", 0.0);
  const Expr energy = (square(p) + square(w * q)) / 2;
  rate(q, grad(energy, p));
  rate(p, -grad(energy, q));
  const Evaluation result = evaluate({1.0}, q);
  EXPECT_TRUE(agree(result.loss(), std::cos(2)));
  EXPECT_TRUE(agree(result.by_parameters()["w"], -std::sin(2)));
}

// The volume of a flow in one dimension grows as its rate does, whatever the network is.
TEST_P(Calculus, TheDivergenceOfANetworkGivesTheChangeOfVolume) {
  const Network net = model.network("net", mlp({1, 6, 1}), device());
  const Expr x = model.state("x", 0.7), volume = model.state("volume", log(square(net(0.7))) / 2);
  model.derivative(x, net(x));
  model.derivative(volume, divergence(net(x), x));
  const Evaluation result = evaluate({1.0}, volume), expected = evaluate({1.0}, log(square(net(x))) / 2);
  EXPECT_TRUE(agree(result.loss(), expected.loss()));
  EXPECT_TRUE(agree(result.by_parameters().values(), expected.by_parameters().values()));
}

// The force of a V-shaped well jumps at its bottom, which the ball passes at t = sqrt(2 / k).
TEST_P(Calculus, TheJumpOfAReluSlopeIsLocated) {
  k = model.parameter("k", 2);
  const Expr q = model.state("q", Vector{1, 1}), p = model.state("p", Vector{0, 0});
  rate(q, p);
  rate(p, -grad(sum(k * (2 * relu(q) - q)), q));
  const Evaluation result = evaluate({1.5}, p[0]);
  EXPECT_TRUE(agree(result.loss(), 1.5 * 2 - 2 * std::sqrt(4)));
  EXPECT_TRUE(agree(result.by_parameters()["k"], 1.5 - 1));
}

// Its slope is 1 down to zero, and exp(x) below. So exp(-x) = t from t = 1 on.
TEST_P(Calculus, TheSlopeOfAnEluHasNoJump) {
  const CustomLayer shift{
      "shift", [](const Tensor& x, LayerWeights& weights) { return x + weights.bias("bias", {2}); }};
  const Network elu = model.network("elu", {{2}, {shift, Activation::elu}}, device());
  const Expr x = model.state("x", Vector{1, 1});
  model.derivative(x, -grad(sum(elu(x)), x));
  const Evaluation result = evaluate({3.0}, x[0]);
  EXPECT_TRUE(agree(result.loss(), -std::log(3)));
  EXPECT_TRUE(agree(result.of(x, 0), {1.0 / 3, 0}));
  EXPECT_EQ(result.stats().events, 0);
}

TEST_P(Calculus, AControlledEquationReadsTheRateOfAnArrayInput) {
  const Expr gains = model.parameter("gains", {0.5, -0.25}, {2, 1}), z = model.state("z", 1);
  const Expr path = model.input("path", {{0}, {0, 0}}, Interpolation::cubic, {2, 1});
  rate(z, z * dot(gains, model.rate(path)));
  const Series first{{0, 0.3, 0.6, 1}, {0, 1, 2, -1, 1, 0, 3, 5}}, second{{0, 1}, {1, 1, 2, 0}};
  const Evaluation result = evaluate(Batch(2, {1.0}).series(path, {first, second}), z);
  const double one = std::exp(1.5 - 1), two = std::exp(0.5 + 0.25);
  EXPECT_TRUE(agree(result.loss(), one + two));
  EXPECT_TRUE(agree(result.by_parameters().values(), {3 * one + two, 4 * one - two}));
}

TEST(Derivatives, AreByEntriesOfSymbolsInAnyArrangement) {
  Model model;
  const Expr y = model.state("y", {1, 2, 3}), k = model.parameter("k", 5), t = model.time();
  model.derivative(y, 0);
  const Expr first = slice(y, 0, 2), f = k * first[0] * square(first[1]) + y[2] * sin(t);
  EXPECT_EQ(values_of(model, grad(f, first)), (Vector{20, 20}));
  EXPECT_EQ(values_of(model, grad(f, concat({k, y[1], t}))), (Vector{4, 20, 3}));
  EXPECT_EQ(values_of(model, hessian(f, first)), (Vector{0, 20, 20, 10}));
  EXPECT_EQ(values_of(model, jacobian(concat({f, k}), y)), (Vector{20, 20, 0, 0, 0, 0}));
  EXPECT_EQ(values_of(model, jacobian(y * y[0], y[0])), (Vector{2, 2, 3}));
  EXPECT_EQ(values_of(model, concat({grad(k, y), jacobian(3, k), divergence(0 * y, y)})), Vector(5));
}

// Simplification would look through these values, so a derivative by them needs the mark.
TEST(Derivatives, AreByAComputedValueOnlyIfItIsAVariable) {
  Model model;
  const Expr u = model.parameter("u", 0.0), grown = variable(exp(u)), opposite = variable(-u);
  EXPECT_EQ(values_of(model, concat({grad(log(1 + grown) + u, grown), grad(-opposite, opposite)})),
            (Vector{0.5, -1}));
  EXPECT_EQ(values_of(model, grad(grad(pow(grown, 3), grown), u)), Vector{6});
  EXPECT_TRUE(refuses([&] { grad(log(1 + exp(u)), exp(u)); }, {"grad", "variable()"}));
  EXPECT_TRUE(refuses([&] { grad(grown, concat({u, grown})); }, {"both a variable"}));
}

TEST(Derivatives, RefuseWhatDoesNotFit) {
  Model model, other;
  const Expr y = model.state("y", {1, 2, 3});
  EXPECT_TRUE(refuses([&] { grad(y, y); }, {"3 x 1", "one number"}));
  EXPECT_TRUE(refuses([&] { grad(y[0], 2); }, {"plain number"}));
  EXPECT_TRUE(refuses([&] { grad(y[0], concat({y, y[1]})); }, {"twice"}));
  EXPECT_TRUE(refuses([&] { jvp(y, y, slice(y, 0, 2)); }, {"direction", "3 x 1", "2 x 1"}));
  EXPECT_TRUE(refuses([&] { divergence(y[0], y); }, {"1 entries", "has 3"}));
  EXPECT_TRUE(refuses([&] { jacobian(other.time(), y); }, {"different models"}));
}

TEST(Derivatives, PassOnAFactorThatIsNotFinite) {
  Model model;
  const Expr x = model.parameter("x", {-1, 2}, {2, 1}), y = model.parameter("y", {1, 1}, {2, 1});
  EXPECT_TRUE(std::isnan(values_of(model, grad(matmul(log(x), y, {.a = true}), y))[0]));
}

TEST(Derivatives, GiveALagrangiansEquations) {
  Model model;
  const Expr q = model.state("q", 0.3), v = model.state("v", 0.0),
             momentum = grad(cosh(v) - square(q) / 2, v);
  model.derivative(q, v);
  model.derivative(v, solve(jacobian(momentum, v), -q - jvp(momentum, q, v)));
  const Expr energy = v * sinh(v) - cosh(v) + square(q) / 2;
  EXPECT_TRUE(agree(values_of(model, energy, {0.0, 5.0}), {-0.955, -0.955}));
}

TEST(Derivatives, TakeFewProductsForTheDivergenceOfALongField) {
  Model model;
  const int cells = 100'000;
  const Expr u = model.state("u", Vector(cells, 2.0));
  model.derivative(u, 0);
  EXPECT_EQ(values_of(model, divergence(square(u) + Tensor(u).roll(0, 1).entries(), u)), Vector{4.0 * cells});
}

TEST(Noise, IsNormalAndFixedByTheSeedAndEstimatesADivergence) {
  Model model;
  const Expr y = model.state("y", {1, 2}), noise = model.noise("noise", {2, 1});
  model.derivative(y, 0);
  const Batch batch(4000, {0.0, 1.0});
  const auto mean_of = [&](const Expr& expr) {
    const Vector values = values_of(model, expr, batch);
    return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  };
  EXPECT_NEAR(mean_of(noise), 0, 0.04);
  EXPECT_NEAR(mean_of(pow(noise, 4)), 3, 0.3);
  EXPECT_NEAR(mean_of(divergence(y * y[0], y, noise)), 3, 0.1);
  const Vector drawn = values_of(model, noise[0], batch);
  EXPECT_EQ(drawn[0], drawn[1]);
  EXPECT_EQ(values_of(model, noise[0])[0], drawn[0]);
  EXPECT_NE(values_of(model, noise[0], {0.0}, {.seed = 2})[0], drawn[0]);
  EXPECT_EQ(values_of(model, noise, Batch({0.0}).set(noise, {5, 6})), (Vector{5, 6}));
}

TEST(Noise, IsDrawnAnewByAdamUnlessTheBatchSetsIt) {
  Model model;
  const Expr noise = model.noise("noise"), x = model.state("x", model.parameter("a", 0.0) - noise);
  model.derivative(x, 0);
  const double first = -solve(model, {1.0}).states()[0];
  ASSERT_GT(std::abs(first), 0.3);
  Objective objective(model, {1.0}, square(x));
  const Adam adam{.rate = 0.02, .schedule = cosine_decay()};
  EXPECT_NEAR(train(objective, adam, {.iterations = 2000}).parameters["a"], 0, 0.1);
  EXPECT_NEAR(train(objective, Lbfgs{}).parameters["a"], first, 1e-6);
  objective.set_batch(Batch({1.0}).set(noise, {2}));
  EXPECT_NEAR(train(objective, adam, {.iterations = 2000}).parameters["a"], 2, 1e-3);
}

TEST(ArrayInputs, HaveTheValuesRatesAndGradientsOfTheirEntries) {
  Model model;
  const Expr knots = model.parameter("knots", {0, 1, 1, 0, 8, -3, 27, -8}, {4, 2});
  const Expr path = model.input("path", {0, 1, 2, 3}, knots, Interpolation::cubic);  // t^3 and 1 - t^2
  const Expr total = model.state("total", {0, 0});
  model.derivative(total, model.constant("weights", {4, 3}, {2, 1}) * path);
  EXPECT_TRUE(agree(values_of(model, concat({path, model.rate(path), total}), {1.5}),
                    {3.375, -1.25, 6.75, -3, 5.0625, 1.125}));
  // The weights of Simpson's three-eighths rule.
  EXPECT_TRUE(
      agree(Objective(model, {3.0}, total[1]).evaluate(model.parameters()).by_parameters().values("knots"),
            {0, 1.125, 0, 3.375, 0, 3.375, 0, 1.125}));
  EXPECT_TRUE(refuses(
      [&] {
        Batch({1.0}).series(path, {{{0, 1}, {1, 2}}});
      },
      {"2 values for 2 times of 2 entries"}));
  EXPECT_TRUE(refuses(
      [&] {
        model.rate(model.input("held", {{0}, {1}}, Interpolation::held));
      },
      {"'held'", "linear or cubic"}));
}

}  // namespace
}  // namespace costate::test
