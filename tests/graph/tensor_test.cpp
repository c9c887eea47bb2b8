// Arrays of any rank, against loops over their indices.
#include <algorithm>
#include <cmath>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Entry = std::function<double(int, int, int)>;

double entry(int i, int j, int k) { return std::sin(1 + 7.3 * i + 2.9 * j * j + 1.7 * k * (i + 1)); }

std::vector<double> listed(const std::vector<int>& extents, const Entry& value) {
  std::vector<double> values;
  for (int i = 0; i < extents[0]; ++i) {
    for (int j = 0; j < extents[1]; ++j) {
      for (int k = 0; k < extents[2]; ++k) values.push_back(value(i, j, k));
    }
  }
  return values;
}

double sum_over(int count, const std::function<double(int)>& term) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += term(i);
  return sum;
}

class Tensors : public EachTarget {
 protected:
  /// The results are the rates of further states, so they are those states at time 1.
  void expect(const Tensor& result, const std::vector<int>& extents, const Entry& value) {
    ASSERT_EQ(result.extents(), extents);
    rates.push_back(result.entries());
    expected.push_back(listed(extents, value));
  }

  Model model;
  Expr x = model.state("x", listed({2, 37, 5}, entry));
  Tensor a{x, {2, 37, 5}};
  std::vector<Expr> rates;
  std::vector<std::vector<double>> expected;
};

TEST_P(Tensors, AgreeWithLoops) {
  const auto extreme = [](int i, int k, double sign) {
    double most = -2;
    for (int j = 0; j < 37; ++j) most = std::max(most, sign * entry(i, j, k));
    return sign * most;
  };
  expect(a.sum(0), {1, 37, 5}, [](int, int j, int k) { return entry(0, j, k) + entry(1, j, k); });
  expect(a.sum(1), {2, 1, 5},
         [](int i, int, int k) { return sum_over(37, [&](int j) { return entry(i, j, k); }); });
  expect(a - a.mean(-1), {2, 37, 5}, [](int i, int j, int k) {
    return entry(i, j, k) - sum_over(5, [&](int m) { return entry(i, j, m); }) / 5;
  });
  expect(a.max(1), {2, 1, 5}, [&](int i, int, int k) { return extreme(i, k, 1); });
  expect(a.min(1), {2, 1, 5}, [&](int i, int, int k) { return extreme(i, k, -1); });
  expect(a.permute({2, 0, 1}), {5, 2, 37}, [](int k, int i, int j) { return entry(i, j, k); });
  expect(a.roll(2, -6).roll(1, 2), {2, 37, 5},
         [](int i, int j, int k) { return entry(i, (j + 35) % 37, (k + 1) % 5); });
  expect(a.slice(1, 30, 2).concat(1, a.slice(1, 4, 1)), {2, 3, 5},
         [](int i, int j, int k) { return entry(i, j < 2 ? 30 + j : 4, k); });
  expect(-a.slice(2, 1, 1) * slice(x, 0, 3) / 2, {2, 37, 3},
         [](int i, int j, int k) { return -entry(i, j, 1) * entry(0, 0, k) / 2; });

  std::vector<Expr> results;
  model.derivative(x, 0);
  for (const Expr& rate : rates) {
    results.push_back(model.state("r" + std::to_string(results.size()), std::vector<double>(rate.size())));
    model.derivative(results.back(), rate);
  }
  const Solution solution = solve(model, {1.0}, {.method = Method::rk4, .fixed_step = 1, .states = device()});
  EXPECT_EQ(solution.choices().states, device());
  for (std::size_t i = 0; i < results.size(); ++i)
    EXPECT_TRUE(agree(solution.of(results[i]), expected[i], 1e-13)) << i;
}

// x' = -k (x - its mean along an axis) keeps that mean, and the squares of the rest decay at the rate 2 k.
TEST_P(Tensors, HaveGradients) {
  const Tensor rest = a - a.mean(1);
  model.derivative(x, -model.parameter("k", 0.5) * rest.entries());
  const Expr loss = sum(rest.map([](const Expr& value) { return square(value); }).entries());
  const Evaluation result =
      Objective(model, {1.0}, loss, {.sensitivity = Sensitivity::discrete, .rtol = 1e-9, .states = device()})
          .evaluate(model.parameters());
  double squares = 0;
  for (const double value : listed({2, 37, 5}, [](int i, int j, int k) {
         return entry(i, j, k) - sum_over(37, [&](int m) { return entry(i, m, k); }) / 37;
       }))
    squares += value * value;
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]},
                    {squares * std::exp(-1), -2 * squares * std::exp(-1)}));
}

INSTANTIATE_TEST_SUITE_P(On, Tensors, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST(Tensor, SaysWhatDoesNotFit) {
  Model model;
  const Expr x = model.state("x", std::vector<double>(24));
  const Tensor a(x, {2, 3, 4});
  EXPECT_TRUE(refuses([&] { Tensor(x, {5, 5}); }, {"24 entries", "[5, 5]"}));
  EXPECT_TRUE(refuses([&] { Tensor(x, {1 << 20, 1 << 20}); }, {"must have between"}));
  EXPECT_TRUE(refuses([&] { a.sum(3); }, {"Tensor::sum", "no axis 3"}));
  EXPECT_TRUE(refuses([&] { a.permute({0, 1, -2}); }, {"each of the 3 axes once"}));
  EXPECT_TRUE(refuses([&] { a.slice(1, 2, 2); }, {"axis 1 of [2, 3, 4]"}));
  EXPECT_TRUE(refuses([&] { a.concat(0, a.sum(1)); }, {"differ only in axis 0"}));
  EXPECT_TRUE(refuses([&] { a + slice(x, 0, 3); }, {"[2, 3, 4] and [3]", "broadcast"}));
}

}  // namespace
}  // namespace costate::test
