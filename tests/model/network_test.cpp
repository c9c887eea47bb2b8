// Dense networks against a forward pass written by hand.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/graph_bench.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::tanh: return std::tanh(x);
    case Activation::relu: return std::max(x, 0.0);
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::softplus: return std::log(1 + std::exp(x));
    case Activation::swish: return x / (1 + std::exp(-x));
    case Activation::gelu: return x * std::erfc(-x / std::sqrt(2)) / 2;
    default: return std::exp(-x * x);
  }
}

/// Reads `block` layer by layer: the weight [out, in] row by row, then the bias.
Vector by_hand(const std::vector<int>& widths, Activation activation, const Vector& block, Vector x) {
  auto next = block.begin();
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    Vector y(widths[layer]);
    for (double& entry : y) {
      for (const double input : x) entry += *next++ * input;
    }
    for (double& entry : y) {
      entry += *next++;
      if (layer + 1 < widths.size()) entry = activate(activation, entry);
    }
    x = y;
  }
  EXPECT_EQ(next, block.end());
  return x;
}

Vector initial_block(const Sequence& layers, const std::string& name = "net", Device device = {}) {
  Model model;
  model.network(name, layers, device);
  return model.parameters().values(name);
}

class DenseNetworks : public EachTarget {
 protected:
  /// Applies a network for each activation to `input`, whose rows have three entries. The results are read
  /// off one unit step of u' = network(x), x' = 0.
  void check(const std::vector<Activation>& activations, Precision precision, const Vector& input,
             Shape shape) {
    const std::vector<int> widths{3, 5, 4, 2};
    const auto layers = [&](Activation activation) {
      return mlp(widths, activation, {.precision = precision});
    };
    Model model;
    const Expr x = model.state("x", model.array(input, shape));
    model.derivative(x, 0);
    std::vector<Expr> outputs;
    for (const Activation activation : activations) {
      outputs.push_back(model.network(std::to_string(outputs.size()), layers(activation), device())(x));
      EXPECT_EQ(outputs.back().shape(), (shape.columns == 1 ? Shape{2, 1} : Shape{shape.rows, 2}));
    }
    const Expr u = model.state("u", Vector(concat(outputs).size()));
    model.derivative(u, concat(outputs));

    Parameters parameters = model.parameters();
    detail::Random random(1);
    Vector values(parameters.size()), expected;
    for (double& value : values) value = 2 * random.uniform() - 1;
    parameters.set(values);
    for (std::size_t i = 0; i < activations.size(); ++i) {
      for (auto row = input.begin(); row != input.end(); row += 3) {
        const Vector y =
            by_hand(widths, activations[i], parameters.values(std::to_string(i)), {row, row + 3});
        expected.insert(expected.end(), y.begin(), y.end());
      }
    }
    EXPECT_LT(scaled_distance(solve(model, parameters, {1.0}, {.method = Method::rk4, .fixed_step = 1}).of(u),
                              expected),
              precision == Precision::f32 ? 1e-6 : 1e-14);
  }
};

TEST_P(DenseNetworks, EachActivationMatchesAHandWrittenPass) {
  using enum Activation;
  for (const Precision precision : {Precision::f32, Precision::f64})
    check({tanh, relu, sigmoid, softplus, swish, gelu, gaussian}, precision, {0.3, -1.2, 0.8}, {3, 1});
}

TEST_P(DenseNetworks, MapEachRowOfAMatrix) {
  check({Activation::tanh}, Precision::f64, linspace(-2, 1.5, 21), {7, 3});
}

TEST_P(DenseNetworks, ANanOnTheSideNotTakenStaysOutOfTheWeightGradient) {
  Model model;
  const Expr x = model.state("x", 1);
  model.derivative(x, piecewise(x > 0, x * model.network("net", mlp({1, 4, 4, 1}), device())(sqrt(x)), -x));
  for (const Sensitivity mode : {Sensitivity::forward, Sensitivity::interpolating, Sensitivity::discrete}) {
    const auto gradient = [&](const Vector& starts) {
      Objective objective(model, Batch(starts.size(), {1.0}).set(x, starts), square(x),
                          {.sensitivity = mode, .fixed_step = 0.5, .compile = false});
      return objective.evaluate(model.parameters()).by_parameters().values();
    };
    EXPECT_LT(scaled_distance(gradient({-1, 1}), gradient({1})), 1e-13) << name(mode);
  }
}

TEST_P(DenseNetworks, FirstWeightsDependOnSeedAndNameButNotOnTheDevice) {
  const Vector block = initial_block(mlp({2, 3, 1}));
  EXPECT_EQ(initial_block(mlp({2, 3, 1}), "net", device()), block);
  EXPECT_NE(initial_block(mlp({2, 3, 1}), "other", device()), block);
  EXPECT_NE(initial_block(mlp({2, 3, 1}, Activation::tanh, {.seed = 2}), "net", device()), block);
}

INSTANTIATE_TEST_SUITE_P(On, DenseNetworks, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST(NetworkParameters, StartGlorotUniformWithZeroBiases) {
  const Vector block = initial_block(mlp({40, 110, 90}, Activation::tanh, {.last_layer_scale = 0.1}));
  auto next = block.begin();
  for (const auto& [in, out, limit] : {std::tuple{40, 110, 0.2}, {110, 90, 0.1 * std::sqrt(0.03)}}) {
    const int count = in * out;
    const Vector weights(next, next + count), biases(next + count, next + count + out);
    const auto [lowest, highest] = std::ranges::minmax(weights);
    for (const double extreme : {-lowest, highest}) EXPECT_NEAR(extreme / limit, 0.995, 0.005);
    const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
    EXPECT_NEAR(squares / count / (limit * limit), 1.0 / 3, 0.02);
    EXPECT_THAT(biases, testing::Each(0));
    next += count + out;
  }
  EXPECT_EQ(next, block.end());
}

TEST(NetworkParameters, AreOneBlockInTheOrderOfDeclaration) {
  Model model;
  model.parameter("a", 7);
  model.network("net", mlp({2, 3, 1}, Activation::relu, {.precision = Precision::f32}));
  model.parameter("b", {8, 9}, {2, 1});
  const Parameters parameters = model.parameters();
  EXPECT_EQ(parameters.blocks(), (std::vector<Block>{{"a", 0, 1, Precision::f64, {}},
                                                     {"net", 1, 13, Precision::f32, {}, true},
                                                     {"b", 14, 2, Precision::f64, {}}}));
  Vector expected = parameters.values("net");
  expected.insert(expected.begin(), 7);
  expected.insert(expected.end(), {8, 9});
  EXPECT_EQ(parameters.values(), expected);
}

TEST(NetworkParameters, ThePenaltyLeavesBiasesOut) {
  Model model;
  model.derivative(model.state("x", 0), 0);
  const Network network = model.network("net", mlp({1, 2, 1}));
  Objective objective(model, {1.0}, Loss{.penalty = network.squared_weights()}, {.compile = false});
  const Evaluation result = objective.evaluate(model.parameters().set(Vector{1, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(result.loss(), 1 + 4 + 25 + 36);
  EXPECT_EQ(result.by_parameters().values(), (Vector{2, 4, 0, 0, 10, 12, 0}));
}

}  // namespace
}  // namespace costate::test
