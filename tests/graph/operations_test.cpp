// The table of elementwise operations: values against <cmath>, rules against finite differences.
#include <algorithm>
#include <cmath>
#include <limits>

#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "tests/support/graph_bench.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

struct Operation {
  const char* text;
  Expr (*record)(const Expr& a, const Expr& b);
  double (*reference)(double a, double b);
};

#define OPERATION_AS(recorded, computed)                                                                     \
  Operation {                                                                                                \
#recorded, [](const Expr& a,                                                                             \
                  [[maybe_unused]] const Expr& b) { return recorded; },                                      \
                                                                     [](double a, [[maybe_unused]] double b) \
                                                                          -> double { return computed; }     \
  }
#define OPERATION(text) OPERATION_AS(text, text)

using std::abs, std::acos, std::asin, std::asinh, std::atan2, std::ceil, std::expm1, std::hypot, std::lgamma,
    std::log10, std::log2, std::atan, std::cos, std::cosh, std::erf, std::exp, std::floor, std::log,
    std::log1p, std::max, std::min, std::pow, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;

/// Both arguments lie between -1 and 1.
const std::vector<Operation> operations{
    OPERATION(-a),
    OPERATION(a + b),
    OPERATION(a - b),
    OPERATION((a * b)),
    OPERATION(a / (b + 2)),
    OPERATION(pow(a + 2, b)),
    OPERATION(pow(a, 3)),
    OPERATION_AS(square(a), (a * a)),
    OPERATION(sqrt(a + 2)),
    OPERATION(exp(a)),
    OPERATION(log(a + 2)),
    OPERATION(log1p(a / 2)),
    OPERATION(sin(a)),
    OPERATION(cos(a)),
    OPERATION(tan(a)),
    OPERATION(atan(a)),
    OPERATION(sinh(a)),
    OPERATION(cosh(a)),
    OPERATION(tanh(a)),
    OPERATION(erf(a)),
    OPERATION(expm1(a)),
    OPERATION(log2(a + 2)),
    OPERATION(log10(a + 2)),
    OPERATION(asin(a / 2)),
    OPERATION(acos(a / 2)),
    OPERATION(asinh(a)),
    OPERATION(hypot(a + 2, b)),
    OPERATION(atan2(a + 2, b)),
    OPERATION(lgamma(a + 2)),
    OPERATION(ceil(3 * a)),
    OPERATION_AS(sigmoid(a), 1 / (1 + exp(-a))),
    OPERATION_AS(softplus(a), log(1 + exp(a))),
    OPERATION(abs(a)),
    OPERATION_AS(relu(a), max(a, 0.0)),
    OPERATION(min(a, b)),
    OPERATION(max(a, b)),
    OPERATION_AS(piecewise(a > 0, (a * b), a), a > 0 ? a * b : a),
    OPERATION_AS(select(a < b, sin(a), b), a < b ? sin(a) : b),
    OPERATION_AS(sign(a), std::copysign(1, a)),
    OPERATION(floor(3 * a)),
    OPERATION_AS(mod(a + 5, b + 2), std::fmod(a + 5, b + 2)),
    OPERATION(floor(a) < floor(b)),
    OPERATION(floor(a) <= floor(b)),
    OPERATION(floor(a) > floor(b)),
    OPERATION(floor(a) >= floor(b)),
    OPERATION(floor(a) == floor(b)),
    OPERATION(floor(a) != floor(b)),
    OPERATION(floor(a) && b > 0),
    OPERATION(floor(a) || b > 0),
    OPERATION(!floor(a)),
};

/// All operations form one graph, and so one segment on a GPU.
class OperationTable : public EachTarget {
 protected:
  static constexpr int lanes = 37;

  Expr all(Precision precision = Precision::f64) const {
    std::vector<Expr> results;
    results.reserve(std::size(operations));
    for (const Operation& operation : operations)
      results.push_back(
          operation.record(transfer(cast(a, precision), device()), transfer(cast(b, precision), device())));
    return transfer(concat(results), Device::cpu());
  }

  static void expect_each_near(const std::vector<double>& actual, const std::vector<double>& expected,
                               double tolerance) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(actual.at(i), expected[i], tolerance * (1 + abs(expected[i])))
          << operations[i % operations.size()].text << " in lane " << i / operations.size();
    }
  }

  GraphBench bench{lanes};
  Expr a = bench.input(), b = bench.input();
};

TEST_P(OperationTable, ValuesMatchTheStandardLibrary) {
  std::vector<double> expected;
  for (int lane = 0; lane < lanes; ++lane) {
    for (const Operation& operation : operations)
      expected.push_back(operation.reference(bench.given(a)[lane], bench.given(b)[lane]));
  }
  expect_each_near(bench.values(all()), expected, 8 * std::numeric_limits<double>::epsilon());
  expect_each_near(bench.values(all(Precision::f32)), expected, 8 * std::numeric_limits<float>::epsilon());
}

TEST_P(OperationTable, FirstAndSecondDerivativesMatchFiniteDifferences) {
  const Expr f = all();
  const Expr slope = detail::jvp({&f, 1}, std::vector{a, b}, std::vector{bench.input(), bench.input()})[0];
  const Expr both = concat({f, slope});
  const GraphBench::Linearisation linear = bench.linearise(both);
  expect_each_near(linear.tangents, bench.differences(both), 1e-8);
  EXPECT_LT(linear.adjoint_defect, 1e-14);
}

INSTANTIATE_TEST_SUITE_P(On, OperationTable, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

/// The interpreter's own exp and tanh, against long double.
template <class T>
class VectorisedFunctions : public testing::Test {
 protected:
  using Limits = std::numeric_limits<T>;

  /// Every binade of either sign, a fine grid past where exp overflows and underflows, and what is no number.
  static std::vector<double> arguments() {
    std::vector<double> x{0.0, -0.0, HUGE_VAL, -HUGE_VAL, NAN, Limits::max(), Limits::lowest()};
    detail::Random random(1);
    for (int power = Limits::min_exponent - Limits::digits; power < Limits::max_exponent - 1; ++power) {
      for (int i = 0; i < 8; ++i) x.push_back(static_cast<T>(std::ldexp(random.near_one(), power)));
    }
    for (const double range : {1.0, 25.0, -1.05 * std::log(Limits::denorm_min())}) {
      for (int i = 0; i < 20000; ++i) x.push_back(static_cast<T>(range * (2 * random.uniform() - 1)));
    }
    return x;
  }

  static void expect_within(double ulps, Expr (*function)(const Expr&),
                            long double (*reference)(long double)) {
    const std::vector<double> x = arguments();
    GraphBench bench(static_cast<int>(x.size()));
    const std::vector<double> y =
        bench.values(function(cast(bench.input(x, {}), sizeof(T) == 4 ? Precision::f32 : Precision::f64)));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const long double exact = reference(x[i]);
      const auto rounded = static_cast<T>(exact);
      const T ulp = std::nextafter(abs(rounded), Limits::infinity()) - abs(rounded);
      const bool close = std::isnan(rounded) ? std::isnan(y[i])
                                             : (y[i] == rounded || abs(y[i] - exact) / ulp <= ulps) &&
                                                   std::signbit(y[i]) == std::signbit(rounded);
      ASSERT_TRUE(close) << "at " << x[i] << ": " << y[i] << " is " << (y[i] - exact) / ulp << " ulps off";
    }
  }
};

using FloatAndDouble = testing::Types<float, double>;
TYPED_TEST_SUITE(VectorisedFunctions, FloatAndDouble);

TYPED_TEST(VectorisedFunctions, ExpIsWithinTwoUlpsEverywhere) { this->expect_within(2, costate::exp, expl); }
TYPED_TEST(VectorisedFunctions, TanhIsWithinFourUlpsEverywhere) {
  this->expect_within(4, costate::tanh, tanhl);
}

TEST(OperationLimits, SigmoidAndSoftplusDoNotOverflow) {
  GraphBench bench(2);
  const Expr x = bench.input({-1000, 1000}, {});
  EXPECT_EQ(bench.values(concat({sigmoid(x), softplus(x)})), (std::vector<double>{0, 0, 1, 1000}));
}

TEST(OperationLimits, FunctionsKeepTheirDigitsAtTheEdges) {
  using std::numbers::pi;
  GraphBench bench;
  const Expr one = bench.input({1}, {}), tiny = 1e-20 * one, huge = 1e200 * one, zero = one - 1;
  const std::vector<std::pair<Expr, double>> cases{
      {expm1(tiny), 1e-20},
      {asinh(-huge), -std::log(2e200)},
      {hypot(3 * huge, 4 * huge), 5e200},
      {acos(-one), pi},
      {acos(1 - 0x1p-41 * one), 0x1p-20},
      {asin(one), pi / 2},
      {atan2(zero, -one), pi},
      {atan2(-tiny, -one), -pi},
      {atan2(tiny, one), 1e-20},
      {atan2(-one, zero), -pi / 2},
      {atan2(zero, zero), 0},
      {grad(hypot(zero, zero), one), 0},
      {grad(lgamma(one), one), -std::numbers::egamma},
      {hessian(lgamma(one), one), pi * pi / 6},
      {hessian(lgamma(one - 100.5), one), pi * pi - 0.009999916669583}};
  for (const auto& [value, expected] : cases)
    EXPECT_NEAR(bench.values(value)[0], expected, 1e-13 * abs(expected));
}

TEST(OperationLimits, KinksDoNotHideNan) {
  GraphBench bench;
  const Expr x = bench.input({NAN}, {});
  for (const Expr& y : {relu(x), abs(x), sign(x), min(x, 1), min(1, x), max(x, 1), max(1, x), softplus(x)})
    EXPECT_TRUE(std::isnan(bench.values(y)[0])) << detail::info(detail::node_of(y).op).name;
}

}  // namespace
}  // namespace costate::test
