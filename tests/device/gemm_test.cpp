#include "src/device/cpu/gemm.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "src/base/random.hpp"

namespace costate::test {
namespace {

using Index = std::ptrdiff_t;

enum class Order { by_rows, by_columns, scattered };

/// Small whole numbers, so that every order of summing is exact. Gaps between the entries hold some too.
template <class T>
struct Matrix {
  Matrix(Index rows, Index columns, Order order, detail::Random& random)
      : row(order == Order::by_rows      ? columns + 3
            : order == Order::by_columns ? 1
                                         : 2 * columns + 1),
        column(order == Order::by_rows      ? 1
               : order == Order::by_columns ? rows + 1
                                            : 2),
        entries((rows - 1) * row + (columns - 1) * column + 1) {
    for (T& entry : entries) entry = static_cast<T>(static_cast<int>(17 * random.uniform()) - 8);
  }

  T& operator()(Index i, Index j) { return entries[i * row + j * column]; }
  detail::Strided view() { return {entries.data(), row, column}; }

  Index row, column;
  std::vector<T> entries;
};

template <class T>
void check_product(Index m, Index n, Index k, detail::Random& random) {
  const auto order = [&] { return static_cast<Order>(static_cast<int>(3 * random.uniform())); };
  Matrix<T> a(m, k, order(), random), b(k, n, order(), random), c(m, n, order(), random), expected = c;
  const bool accumulate = random.uniform() < 0.5;
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; j < n; ++j) {
      T sum = accumulate ? c(i, j) : 0;
      for (Index p = 0; p < k; ++p) sum += a(i, p) * b(p, j);
      expected(i, j) = sum;
    }
  }
  detail::host_gemm(
      {sizeof(T) == 4 ? Precision::f32 : Precision::f64, m, n, k, a.view(), b.view(), c.view(), accumulate});
  EXPECT_TRUE(c.entries == expected.entries)
      << m << " x " << k << " times " << k << " x " << n << ", row strides " << a.row << ", " << b.row
      << " and " << c.row << (accumulate ? ", accumulating" : "");
}

template <class T>
class HostGemm : public testing::Test {};
using FloatAndDouble = testing::Types<float, double>;
TYPED_TEST_SUITE(HostGemm, FloatAndDouble);

TYPED_TEST(HostGemm, MatchesATripleLoopAtAwkwardSizesAndStrides) {
  detail::Random random(1);
  for (const Index m : {1, 2, 3, 7, 9, 27}) {
    for (const Index n : {1, 3, 4, 8, 13, 25, 71}) {
      for (const Index k : {1, 5, 8, 19, 257, 515}) {
        for (int draw = 0; draw < (k < 256 ? 24 : 6); ++draw) check_product<TypeParam>(m, n, k, random);
      }
    }
  }
}

}  // namespace
}  // namespace costate::test
