// `solve` and `root` inside a model's equations.
#include <costate/model_file.hpp>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using ImplicitExpressions = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, ImplicitExpressions,
                         (Settings{{Method::tsit5, Method::esdirk, Method::bdf}}.only(Target::cpu).all()),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ImplicitExpressions, kernels().without(Target::cpu).all(),
                         EachSetting::label);

// The rows are (0, 1 + x^2) and (2, k), so the first pivot is zero. The solution is (-k x, -y).
TEST_P(ImplicitExpressions, SolveGivesTheRatesOfAMovingMatrix) {
  const Expr x = model.state("x", 2.0), y = model.state("y", 1.0);
  k = model.parameter("k", 0.5);
  const Expr matrix = reshape(concat({0, 1 + x * x, 2, k}), {2, 2});
  const Expr rates = solve(matrix, concat({-(1 + x * x) * y, -2 * k * x - k * y}));
  rate(x, rates[0]);
  rate(y, rates[1]);
  const Evaluation result = evaluate({1.0}, x + y);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a + b, -2 * a}));
}

TEST_P(ImplicitExpressions, RootFollowsItsArguments) {
  const Expr x = model.state("x", 1.0), p = model.parameter("p", 2);
  const auto residual = [&](const Expr& z) {
    return concat({z[0] + pow(z[1], 3) - x, exp(z[0]) - exp(z[1])});
  };
  const Expr z = root(residual, model.array({3, -1}, {2, 1}))[0];
  rate(x, -p * z);
  const Evaluation result = evaluate({1.0}, z);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {0.1771171396, -0.1618821745}));
}

double slope_of(const std::function<Expr(Model&, const Expr&)>& function, double at) {
  Model model;
  const Expr x = model.state("x", 0.0);
  model.derivative(x, sum(function(model, model.parameter("p", at))));
  std::vector<double> slopes;
  for (const Sensitivity mode : {Sensitivity::forward, Sensitivity::discrete})
    slopes.push_back(
        Objective(model, {1.0}, x, {.sensitivity = mode}).evaluate(model.parameters()).by_parameters()["p"]);
  EXPECT_TRUE(agree(slopes[0], slopes[1], 1e-12));
  return slopes[0];
}

TEST(Solve, TakesSeveralColumns) {
  const auto inverse = [](Model& model, const Expr& p) {  // It is (1/p, -3/(2p); 0, 1/2).
    return solve(reshape(concat({p, 3, 0, 2}), {2, 2}), model.array({1, 0, 0, 1}, {2, 2})) *
           model.array({1, 2, 4, 8}, {2, 2});
  };
  EXPECT_TRUE(agree(slope_of(inverse, 2), 2.0 / 4, 1e-12));
}

TEST(Root, IsFoundInAnyUnitsAndFromFarAway) {
  for (const double unit : {1e-12, 1.0, 1e12}) {
    for (const double guess : {-0.3, 0.0, 5.0}) {
      const auto diode = [&](Model&, const Expr& p) {
        return root([&](const Expr& v) { return unit * (1e-9 * exp(v / (0.025 * unit)) - p); }, guess * unit);
      };
      EXPECT_TRUE(agree(slope_of(diode, 0.01), 2.5 * unit, 1e-10)) << unit << ", " << guess;
    }
  }
}

TEST(Root, Nests) {
  const auto fourth_root = [](Model&, const Expr& p) {
    return root([&](const Expr& z) { return root([&](const Expr& w) { return sqrt(w) - z * z; }, 1) - p; },
                p / 8);
  };
  EXPECT_TRUE(agree(slope_of(fourth_root, 16), 1.0 / 32, 1e-12));
}

TEST(Root, GivesAnEquilibriumOfANetwork) {
  Model model;
  const Expr x = model.state("x", {0.5, -0.2, 0.1});
  const Network net = model.network("net", mlp({3, 8, 3}, Activation::tanh, {.last_layer_scale = 0.3}));
  Model iterated = model;
  model.derivative(x, -root([&](const Expr& z) { return net(z) + x - z; }, x));
  Expr z = x;
  for (int round = 0; round < 60; ++round) z = net(z) + x;
  iterated.derivative(x, -z);
  const auto gradient = [&](const Model& one) {
    return Objective(one, {1.0}, sum(square(x)), {.rtol = 1e-9})
        .evaluate(one.parameters())
        .by_parameters()
        .values();
  };
  EXPECT_TRUE(agree(gradient(model), gradient(iterated), 1e-7));
}

TEST(Root, ThatDoesNotExistFailsTheSolve) {
  Model model;
  const Expr x = model.state("x", 1.0);
  model.derivative(x, root([&](const Expr& z) { return z * z + x; }, 1));
  EXPECT_EQ(solve(model, {1.0}).outcome().status, Status::not_finite);
}

TEST(Root, RefusesWhatCannotHaveOne) {
  Model model;
  const Expr x = model.state("x", {1.0, 2.0});
  EXPECT_TRUE(refuses([&] { root([&](const Expr& z) { return z[0] - x; }, x); }, {"entry 1 of the unknown"}));
  EXPECT_TRUE(refuses([&] { root([&](const Expr& z) { return sum(z); }, x); }, {"1 entries", "guess has 2"}));
  EXPECT_TRUE(refuses([&] { solve(x, x); }, {"2 x 1", "square"}));
}

TEST(ModelFiles, HaveSolveAndRoot) {
  const ModelFile file = ModelFile::parse(R"(
    state x = 1, y[2] = [0, 0]
    x' = -2*root(z + z^3 - x, z = root(z - 1, z = 5))
    y' = solve([[0, 2], [4, 1]], [2, 9]))");
  const double z = 0.1771171396;
  EXPECT_TRUE(agree(solve(file.model(), {1.0}, {.rtol = 1e-9}).states(), {z + z * z * z, 2, 1}));
  EXPECT_TRUE(
      refuses([] { ModelFile::parse("state x = 1\nx' = root(x, 1)"); }, {"2:6", "names its unknown"}));
}

}  // namespace
}  // namespace costate::test
