// Wherever a graph's operations are placed, it is the same function, with the same derivatives.
#include <algorithm>
#include <cmath>
#include <functional>

#include "tests/support/random_graph.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

/// Builds a function on a bench: as the reference in double on the CPU, or placed.
using Builder = std::function<Expr(GraphBench& bench, bool placed)>;

/// `counts` are the numbers of lanes to run one program with.
void expect_same_function(const Builder& build, const std::vector<int>& counts, double tolerance) {
  const auto most = std::ranges::max_element(counts);
  GraphBench plain(*most), placed(*most);
  const Expr reference = build(plain, false);
  const auto expected = plain.linearise(reference, counts),
             actual = placed.linearise(build(placed, true), counts);
  EXPECT_LT(scaled_distance(actual[most - counts.begin()].tangents, plain.differences(reference)),
            std::max(tolerance, 1e-7));
  for (std::size_t i = 0; i < counts.size(); ++i) {
    SCOPED_TRACE(testing::Message() << counts[i] << " lanes");
    EXPECT_LT(scaled_distance(actual[i].values, expected[i].values), tolerance);
    EXPECT_LT(scaled_distance(actual[i].tangents, expected[i].tangents), tolerance);
    EXPECT_LT(scaled_distance(actual[i].cotangents, expected[i].cotangents), tolerance);
    EXPECT_LT(scaled_distance(actual[i].gradient, expected[i].gradient), tolerance);
    EXPECT_LT(actual[i].adjoint_defect, tolerance);
  }
}

constexpr double in_double = 1e-12, in_float = 1e-4;

class RandomGraphs : public EachTarget {
 protected:
  void check(bool floats) {
    GraphPlacement placement{{device(), Device::cpu()}, floats};
    if (simulated) placement.devices.push_back(Device::cuda(0));
    const bool real = GetParam() == Target::cuda;  // Each of its segments is compiled.
    for (int seed = 1; seed <= (real ? 2 : 100); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      const auto build = [&](GraphBench& bench, bool placed) {
        return random_graph(bench, 2 * seed + floats, real ? 10 : 16, placed ? placement : GraphPlacement{});
      };
      expect_same_function(build, real ? std::vector{3, 9} : std::vector{1, 3, 9, 2},
                           floats ? in_float : in_double);
    }
  }
};

TEST_P(RandomGraphs, KeepValuesAndDerivativesAcrossTransfers) { check(false); }
TEST_P(RandomGraphs, KeepValuesAndDerivativesAcrossTransfersAndCasts) { check(true); }

INSTANTIATE_TEST_SUITE_P(On, RandomGraphs, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

/// Shapes that the random graphs are too small to have. Up to four lanes are one fused launch; more go
/// through cuBLAS in a replayed CUDA graph; values beyond shared memory get a launch for each operation.
class LargeGraphs : public EachTarget {
 protected:
  Device where(bool placed) const { return placed ? device() : Device::cpu(); }
};

TEST_P(LargeGraphs, ProductsInARowWithEachTranspose) {
  for (const Precision precision : {Precision::f64, Precision::f32}) {
    const auto build = [&](GraphBench& bench, bool placed) {
      const Precision type = placed ? precision : Precision::f64;
      const auto weight = [&](Shape shape) { return bench.parameter(shape, where(placed), type); };
      Expr x = transfer(cast(bench.input({1, 181}), type), where(placed));
      x = tanh(matmul(x, weight({191, 181}), {.b = true}) / 8);
      x = tanh(matmul(x, weight({191, 179})) / 8);
      x = tanh(matmul(weight({179, 193}), x, {true, true}) / 8);
      return matmul(weight({173, 193}), x);
    };
    expect_same_function(build, {1, 4, 33, 3}, precision == Precision::f32 ? in_float : in_double);
  }
}

TEST_P(LargeGraphs, ProductsOfMatricesBothSharedAndPerLane) {
  const auto build = [&](GraphBench& bench, bool placed) {
    const Expr x = transfer(bench.input({33, 37}), where(placed));
    const Expr p = bench.parameter({37, 41}, where(placed));
    const Expr y = sin(matmul(x, matmul(p, p, {.b = true}) / 16));
    return matmul(y, x, {.a = true});
  };
  expect_same_function(build, {2, 7}, in_double);
}

TEST_P(LargeGraphs, ValuesWiderThanSharedMemory) {
  constexpr int cells = 20011;
  const auto build = [&](GraphBench& bench, bool placed) {
    const Expr u = transfer(bench.input({cells, 1}), where(placed), Memory::pinned);
    const Expr flux = bench.parameter({}, where(placed)) * (slice(u, 1, cells - 1) - slice(u, 0, cells - 1));
    return concat({tanh(flux), sum(square(u)) / cells});
  };
  expect_same_function(build, {1, 5}, in_double);
}

INSTANTIATE_TEST_SUITE_P(On, LargeGraphs, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

}  // namespace
}  // namespace costate::test
