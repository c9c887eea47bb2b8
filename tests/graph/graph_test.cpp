// Building graphs: sharing, folding, array operations and what can be recorded.
#include <gmock/gmock.h>

#include <cmath>
#include <costate/eigen.hpp>

#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "tests/support/graph_bench.hpp"

namespace costate::test {
namespace {

using detail::constant_value;
using detail::id_of;
using testing::ElementsAre;

Expr forward(const Expr& y, const Expr& x, const Expr& v) {
  return detail::jvp({&y, 1}, {&x, 1}, {&v, 1})[0];
}
Expr reverse(const Expr& y, const Expr& x, const Expr& w) {
  return detail::vjp({&y, 1}, {&x, 1}, {&w, 1})[0];
}

class GraphBuilding : public testing::Test {
 protected:
  GraphBench bench;
  Expr x = bench.input({0.5}, {}), y = bench.input({-2}, {}), m = bench.input({1, 2, 3, 4, 5, 6}, {2, 3});
};

TEST_F(GraphBuilding, EqualSubexpressionsAreOneNode) {
  const Expr first = sin(x * y + 2) * sum(gather(m, {4, 1}));
  const int nodes = detail::graph_of(x)->size();
  EXPECT_EQ(id_of(sum(gather(m, {4, 1})) * sin(2 + y * x)), id_of(first));
  EXPECT_EQ(detail::graph_of(x)->size(), nodes);
}

TEST_F(GraphBuilding, DifferentSubexpressionsStayApart) {
  EXPECT_NE(id_of(x - y), id_of(y - x));
  EXPECT_NE(id_of(x + 1), id_of(x + std::nextafter(1.0, 2.0)));
  EXPECT_NE(id_of(gather(m, {4, 1})), id_of(gather(m, {1, 4})));
  EXPECT_NE(id_of(sparse_matmul(1, {{0, 1, 2}}, m)), id_of(sparse_matmul(1, {{0, 1, 3}}, m)));
  const Expr s = reshape(slice(m, 0, 4), {2, 2});
  EXPECT_NE(id_of(matmul(s, s, {.a = true})), id_of(matmul(s, s, {.b = true})));
}

TEST_F(GraphBuilding, ConstantsFoldInTheirOwnPrecision) {
  EXPECT_EQ(constant_value(sqrt(Expr(9)) * 2 + 1), 7);
  EXPECT_EQ(constant_value(cos(0 * x) + 2), 3);
  EXPECT_EQ(constant_value(cast(0 * x + 1, Precision::f32) / 3), 1.0F / 3);
}

TEST_F(GraphBuilding, NeedlessStepsAddNoNode) {
  for (const Expr& same :
       {x + 0, 0 + x, x - 0, x * 1, x / 1, -(-x), pow(x, 1), select(1, x, y), select(0, y, x),
        select(y > 0, x, x), concat({y, x, m})[1], transfer(x, Device::cpu())}) {
    EXPECT_EQ(id_of(same), id_of(x));
  }
  EXPECT_EQ(id_of(reshape(reshape(m, {6, 1}), {2, 3})), id_of(m));
}

TEST_F(GraphBuilding, ZerosFoldAndKeepTheirShape) {
  const Expr product = matmul(0 * m, m, {.a = true});
  EXPECT_EQ(product.shape(), (Shape{3, 3}));
  for (const Expr& zero : {product, sum(0 * m), concat({0 * x, 0}), transfer(0 * x, Device::cuda()),
                           forward(exp(y), x, 1), reverse(floor(x), x, y)}) {
    EXPECT_EQ(constant_value(zero), 0);
  }
}

TEST_F(GraphBuilding, ArrayOperationsMoveTheRightEntries) {
  EXPECT_THAT(bench.values(m[4]), ElementsAre(5));
  EXPECT_THAT(bench.values(slice(slice(m, 1, 4), 1, 2)), ElementsAre(3, 4));
  EXPECT_THAT(bench.values(concat({y, 7, slice(m, 4, 2)})), ElementsAre(-2, 7, 5, 6));
  EXPECT_THAT(bench.values(gather(gather(m, {5, 0, 3}), {2, 2, 0})), ElementsAre(4, 4, 6));
  EXPECT_THAT(bench.values(scatter_add(m, {2, 0, 2, 2, 0, 3}, 4)), ElementsAre(7, 0, 8, 6));
  EXPECT_THAT(bench.values(sum(m)), ElementsAre(21));
  EXPECT_THAT(bench.values(sparse_matmul(3, {{2, 5, 0.5}, {0, 1, -1}, {2, 0, 3}, {0, 1, 4}}, m)),
              ElementsAre(6, 0, 6));
}

TEST_F(GraphBuilding, ScalarsRowsAndColumnsBroadcast) {
  const Expr row = reshape(slice(m, 0, 3), {1, 3}), column = concat({x, y});
  EXPECT_THAT(bench.values(m * y), ElementsAre(-2, -4, -6, -8, -10, -12));
  EXPECT_THAT(bench.values(m - row), ElementsAre(0, 0, 0, 3, 3, 3));
  EXPECT_THAT(bench.values(row * column), ElementsAre(0.5, 1, 1.5, -2, -4, -6));
}

TEST(GraphProducts, MatchPlainLoopsForEachTransposeAndSharing) {
  constexpr int lanes = 5, m = 3, n = 4, k = 7;
  for (int variant = 0; variant < 16; ++variant) {
    const bool ta = variant & 1, tb = variant & 2, shares_a = variant & 4, shares_b = variant & 8;
    GraphBench bench(lanes);
    const auto leaf = [&](bool shared, Shape shape) {
      return shared ? bench.parameter(shape) : bench.input(shape);
    };
    const Expr a = leaf(shares_a, ta ? Shape{k, m} : Shape{m, k}),
               b = leaf(shares_b, tb ? Shape{n, k} : Shape{k, n});
    std::vector<double> expected(std::size_t{lanes} * m * n);
    for (int at = 0; at < lanes * m * n; ++at) {
      const int lane = at / (m * n), i = at / n % m, j = at % n;
      for (int p = 0; p < k; ++p) {
        expected[at] += bench.given(a)[(shares_a ? 0 : lane * m * k) + (ta ? p * m + i : i * k + p)] *
                        bench.given(b)[(shares_b ? 0 : lane * k * n) + (tb ? j * k + p : p * n + j)];
      }
    }
    EXPECT_LT(scaled_distance(bench.values(matmul(a, b, {ta, tb})), expected), 1e-15) << variant;
  }
}

TEST_F(GraphBuilding, AnOuterProductMultipliesLikeItsMatrix) {
  const Expr outer = matmul(concat({x, y}), slice(m, 0, 3), {.b = true});  // Rows (0.5 1 1.5), (-2 -4 -6).
  EXPECT_THAT(bench.values(matmul(outer, m, {.b = true})), ElementsAre(7, 16, -28, -64));
  EXPECT_THAT(bench.values(matmul(m, outer, {.b = true})), ElementsAre(7, -28, 16, -64));
  EXPECT_THAT(bench.values(matmul(outer, slice(m, 0, 2), {.a = true})), ElementsAre(-3.5, -7, -10.5));
}

TEST_F(GraphBuilding, DerivativesNestInEveryOrder) {
  const Expr f = exp(y * x) + pow(x, 4);
  for (int order = 0; order < 8; ++order) {
    Expr third = f;
    for (const int bit : {1, 2, 4})
      third = (order & bit ? forward : reverse)(third, x, detail::typed_like(1, x));
    EXPECT_NEAR(bench.values(third)[0], -8 * std::exp(-1) + 12, 1e-14) << order;
  }
}

TEST_F(GraphBuilding, TheSideNotTakenAddsNothingToADerivative) {
  for (const Expr& bad : {sqrt(y), log(y) * y, 1 / (y + 2), tanh(sqrt(y)), pow(y, x), exp(-1000 * y)}) {
    const Expr f = select(y > 0, bad, 3 * y);
    EXPECT_THAT(bench.values(concat({f, forward(f, y, x), reverse(f, y, x)})), ElementsAre(-6, 1.5, 1.5));
  }
}

TEST_F(GraphBuilding, AZeroTangentWinsOverAnInfiniteSlope) {
  const Expr zero = bench.input({0}, {}), at = bench.input({0}, {});
  EXPECT_THAT(bench.values(concat(
                  {forward(sqrt(at), at, zero), reverse(sqrt(at), at, zero), forward(sqrt(at), at, x)})),
              ElementsAre(0, 0, HUGE_VAL));
}

template <class T>
T energy(const T& angle, const T& speed) {
  using std::cos, std::sin;
  Eigen::Matrix<T, 2, 2> rotation;
  rotation << cos(angle), -sin(angle), sin(angle), cos(angle);
  const Eigen::Matrix2d inertia{{2, 0.5}, {0.5, 3}};
  const Eigen::Matrix<T, 2, 1> v = rotation.transpose() * Eigen::Matrix<T, 2, 1>(speed, angle) * 2.0;
  return v.dot(inertia * v) + v.squaredNorm() + v.array().exp().sum();
}

TEST_F(GraphBuilding, EigenCodeIsRecorded) {
  EXPECT_NEAR(bench.values(energy(x, y))[0], energy(0.5, -2.0), 1e-13);
  EXPECT_NEAR(bench.values(forward(energy(x, y), x, 1))[0],
              (energy(0.5 + 1e-6, -2.0) - energy(0.5 - 1e-6, -2.0)) / 2e-6, 1e-6);
}

}  // namespace
}  // namespace costate::test
