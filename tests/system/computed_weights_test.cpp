// Layers whose matrices are computed from parameters, and the divergence whose closed form has such a matrix.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "tests/support/agree.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

Vector waves(std::size_t count, double height, double frequency) {
  Vector values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = height * std::sin(frequency * static_cast<double>(i + 1));
  return values;
}

class ComputedWeights : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(On, ComputedWeights, (Settings{.methods = {Method::tsit5, Method::esdirk}}.all()),
                         EachSetting::label);

// With y' = -(W * W) y from ones, and rows of W that are all w, the sum of the states decays at the rate
// |w|^2.
TEST_P(ComputedWeights, HaveTheirGradientAndItsProductWithTheHessian) {
  constexpr int size = 9;
  const Vector w = waves(size, 0.4, 1.3);
  const Expr row = model.parameter("w", w, {1, size}), y = model.state("y", Vector(size, 1));
  const Expr matrix = square(transfer(broadcast(row, {size, size}), device()));
  model.derivative(y, -transfer(matmul(matrix, transfer(y, device())), Device::cpu()));
  Objective objective(model, Batch(3, {1.0}), sum(y), options);

  const double squares = std::inner_product(w.begin(), w.end(), w.begin(), 0.0);
  const double loss = 3 * size * std::exp(-squares);
  Vector gradient, product;
  for (const double entry : w) {
    gradient.push_back(-2 * entry * loss);
    product.push_back((4 * squares - 2) * entry * loss);
  }
  for (int call = 0; call < 2; ++call)
    EXPECT_TRUE(agree(checked(objective.evaluate(model.parameters())).by_parameters().values(), gradient));
  EXPECT_TRUE(agree(
      objective.hessian_product(model.parameters(), model.parameters()).by_parameters().values(), product));
}

TEST_P(ComputedWeights, MayBeNanOnTheUnusedSideOfASelect) {
  const Expr w = model.parameter("w", Vector(64, -0.125), {8, 8}), y = model.state("y", Vector(8, 1));
  rate(y, select(t > 5, matmul(sqrt(w), y), matmul(w, y)));
  EXPECT_TRUE(agree(evaluate({1.0}, sum(y)).by_parameters().values(), Vector(64, std::exp(-1))));
}

class ComputedWeightsOfANetwork : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(On, ComputedWeightsOfANetwork,
                         (Settings{.methods = {Method::tsit5},
                                   .sensitivities = {Sensitivity::discrete, Sensitivity::interpolating}}
                              .all()),
                         EachSetting::label);

// A layer that is normalised by its own size gives the same for any multiple of its weights, so the gradient
// is at right angles to them.
TEST_P(ComputedWeightsOfANetwork, GiveAGradientThatDifferencesConfirm) {
  const CustomLayer normed{"normed", [](const Tensor& x, LayerWeights& weights) {
                             const Expr matrix = weights.weight("weight", {12, 12}).entries();
                             return x.matmul(Tensor(matrix / sqrt(mean(square(matrix))), {12, 12}));
                           }};
  const Network net = model.network(
      "net", {{2}, {Dense{12}, normed, Activation::tanh, Dense{2}}, {.precision = Precision::f32}}, device());
  const Expr y = model.state("y", {1, -1});
  model.derivative(y, net(y) - y);
  options.rtol = 1e-5;
  options.atol = 1e-7;
  const Batch batch = Batch(20, {0.5, 1.0}).set(y, waves(40, 1, 0.7));
  const Vector gradient = evaluate(batch, sum(square(y))).by_parameters().values(),
               weights = model.parameters().values();
  const std::size_t first = 12 * 2 + 12, end = first + 12 * 12;
  const auto product = [&](const Vector& u, const Vector& v) {
    return std::inner_product(&u[first], &u[end], &v[first], 0.0);
  };
  EXPECT_LT(std::abs(product(gradient, weights)),
            1e-5 * std::sqrt(product(gradient, gradient) * product(weights, weights)));
  const Evaluation forward = Objective(model, batch, sum(square(y)), {.sensitivity = Sensitivity::forward})
                                 .evaluate(model.parameters());
  EXPECT_TRUE(agree(gradient, forward.by_parameters().values(), 5e-4));
}

TEST_P(ComputedWeightsOfANetwork, GiveADivergenceThatIsTheTraceOfTheJacobian) {
  const Network net = model.network("net", mlp({4, 40, 48, 4}), device());
  const Expr x = model.state("x", {0.3, -0.2, 1, 0.5}), closed = model.state("closed", 0.0),
             traced = model.state("traced", 0.0), velocity = net(x) - square(x) / 4;
  model.derivative(x, velocity);
  model.derivative(closed, divergence(velocity, x));
  model.derivative(traced, sum(gather(jacobian(velocity, x), {0, 5, 10, 15})));
  const Batch batch = Batch(14, {0.5}).set(x, waves(56, 1, 0.7));
  const Evaluation result = evaluate(batch, square(closed)), expected = evaluate(batch, square(traced));
  EXPECT_TRUE(agree(result.loss(), expected.loss()));
  EXPECT_TRUE(agree(result.by_parameters().values(), expected.by_parameters().values()));
}

TEST(Divergence, IsTheTraceOfTheJacobianHoweverTheLayersAreJoined) {
  constexpr int size = 3, width = 48;
  Model model;
  const Expr x = model.state("x", {0.3, -0.2, 1});
  model.derivative(x, 0);
  const Expr first = model.parameter("first", waves(size * width, 1, 0.9), {width, size}),
             inner = model.parameter("inner", waves(width * width, 0.2, 1.7), {width, width}),
             last = model.parameter("last", waves(size * width, 0.3, 2.3), {size, width});
  const Expr z = matmul(first, x), h = tanh(z), mixed = matmul(inner, h);
  const Expr by_rows = transpose(matmul(reshape(h, {1, width}), inner));
  const std::vector<Expr> fields{
      matmul(last, sin(mixed)),
      matmul(last, sin(matmul(inner, h, {.a = true}))),
      matmul(last, sin(by_rows)),
      matmul(last, relu(matmul(inner, relu(z)) + 0.1)),
      matmul(last, mixed * sigmoid(mixed) + h),
      matmul(last, tanh(mixed + z)),
      matmul(last, tanh(mixed) * h),
      matmul(last, tanh(mixed) + square(matmul(inner, z * sigmoid(z), {.a = true}))),
      matmul(last, tanh(matmul(inner, tanh(mixed)))),
      matmul(last, tanh(matmul(inner, h * x[0]))),
      matmul(last, tanh(matmul(inner, tanh(matmul(first, exp(x)))))),
      x * matmul(last, tanh(mixed)),
      cos(model.time() + 1) * matmul(last, tanh(mixed)),
      matmul(last, tanh(mixed)) + sum(mixed)};
  for (const Expr& field : fields) {
    const Expr both = concat({divergence(field, x), sum(gather(jacobian(field, x), {0, 4, 8}))});
    const Vector values = predict(model, model.parameters(), {0.0}, both).values();
    EXPECT_TRUE(agree(values[0], values[1], 1e-12)) << &field - fields.data();
  }
}

}  // namespace
}  // namespace costate::test
