// Means, variances and quantiles over members.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "solvers/output/result_data.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

class OverMembers : public EachTarget {
 protected:
  /// The solution with its states on the target's device, as an ensemble leaves them.
  Solution placed(const Solution& solution, Precision precision = Precision::f64) const {
    const detail::ResultData& from = *detail::Results::record(solution);
    auto record = std::make_shared<detail::ResultData>();
    record->batch = from.batch;
    record->symbols = from.symbols;
    record->outcomes = from.outcomes;
    record->states = Buffer(solution.states(), precision, device());
    return detail::Results::make<Solution>(record);
  }

  /// x = x0 + t, from these starts.
  Solution drift(const Vector& starts, const Vector& times = {0, 1}) {
    model.derivative(x, 1);
    return solve(model, Batch(starts.size(), times).set(x, starts), {.compile = false});
  }

  Model model;
  Expr x = model.state("x", 0.0);
};

TEST_P(OverMembers, MatchThoseWorkedOutByHand) {
  const Solution solution = drift({8, 1, 4, 2, 10});
  for (const Precision precision : {Precision::f32, Precision::f64}) {
    const MemberStatistics statistics(placed(solution, precision),
                                      {.levels = {0.9, 0, 0.5, 1, 0.3, 0.5, 0.35}});
    EXPECT_EQ(statistics.members(), 5);
    EXPECT_EQ(statistics.failed_members(), 0);
    EXPECT_TRUE(agree(statistics.mean(x), {5, 6}, 1e-14));
    EXPECT_TRUE(agree(statistics.variance(x), {12, 12}, 1e-14));
    for (const auto& [level, value] :
         {std::pair(0.0, 1.0), {0.3, 2.4}, {0.35, 2.8}, {0.5, 4}, {0.9, 9.2}, {1, 10}})
      EXPECT_TRUE(agree(statistics.quantile(x, level), {value, value + 1}, 1e-14)) << level;
  }
}

TEST_P(OverMembers, OfOneMemberAreItsValues) {
  const Solution solution = drift({3});
  const MemberStatistics statistics(placed(solution), {.levels = {0.7}});
  EXPECT_EQ(statistics.mean(x), solution.of(x));
  EXPECT_EQ(statistics.quantile(x, 0.7), solution.of(x));
  EXPECT_EQ(statistics.variance(x), Vector(2, 0));
}

TEST_P(OverMembers, OfEqualMembersHaveNoVariance) {
  const MemberStatistics statistics(placed(drift(Vector(33, 0.1), {0})));
  EXPECT_EQ(statistics.mean(x), Vector{0.1});
  EXPECT_EQ(statistics.variance(x), Vector{0});
}

// The integers below n have the mean (n - 1) / 2 and the variance (n^2 - 1) / 12. A float holds each of these
// values exactly, but not their sums.
TEST_P(OverMembers, OfShuffledIntegersAreExactAndLeaveTheStatesInPlace) {
  constexpr double n = 20011, offset = 1e7;
  Vector starts(static_cast<std::size_t>(n));
  std::iota(starts.begin(), starts.end(), offset);
  std::shuffle(starts.begin(), starts.end(), std::mt19937(1));  // NOLINT(bugprone-random-generator-seed)
  const Vector times = linspace(0, 10, 11);
  const Solution solution = placed(drift(starts, times), Precision::f32);

  const TransferCounts before = transfer_counts();
  const MemberStatistics statistics(solution, {.levels = {0.25, 0.999}});
  EXPECT_EQ((transfer_counts() - before).to_host.bytes,
            device().is_cpu() ? 0 : 4 * times.size() * sizeof(double));
  const auto at_level = [&](double level) {
    return linspace(offset + level * (n - 1), offset + level * (n - 1) + 10, 11);
  };
  EXPECT_TRUE(agree(statistics.mean(x), at_level(0.5), 1e-15));
  EXPECT_TRUE(agree(statistics.variance(x), Vector(11, (n * n - 1) / 12), 1e-14));
  EXPECT_TRUE(agree(statistics.quantile(x, 0.25), at_level(0.25), 1e-15));
  EXPECT_TRUE(agree(statistics.quantile(x, 0.999), at_level(0.999), 1e-15));
}

TEST_P(OverMembers, OfAnEnsembleMatchTheClosedFormAndRepeat) {
  const Expr pair = model.state("pair", Vector{1, -2}), k = model.constant("k", 0);
  model.derivative(x, 0);
  model.derivative(pair, -k * pair);
  constexpr int n = 1001;
  const Batch batch = Batch(n, {1.0, 2.0}).set(k, linspace(0, 1, n));
  const auto mean = [](double t) { return std::expm1(-t * n / (n - 1)) / std::expm1(-t / (n - 1)) / n; };
  const auto variance = [&](double t) { return mean(2 * t) - mean(t) * mean(t); };
  for (const Precision precision : {Precision::f32, Precision::f64}) {
    const Solution solution =
        solve(model, batch, {.ensemble = {.devices = {device()}, .precision = precision}});
    const TransferCounts before = transfer_counts();
    const MemberStatistics first(solution, {.levels = {0.25}}), second(solution, {.levels = {0.25}});
    EXPECT_LT((transfer_counts() - before).to_host.bytes, n);
    EXPECT_TRUE(agree(first.mean(pair), {mean(1), -2 * mean(1), mean(2), -2 * mean(2)}, 1e-5));
    EXPECT_TRUE(
        agree(first.variance(pair), {variance(1), 4 * variance(1), variance(2), 4 * variance(2)}, 1e-5));
    EXPECT_TRUE(agree(first.quantile(pair, 0.25),
                      {std::exp(-0.75), -2 * std::exp(-0.25), std::exp(-1.5), -2 * std::exp(-0.5)}, 1e-5));
    EXPECT_EQ(first.mean(pair), second.mean(pair));
    EXPECT_EQ(first.variance(pair), second.variance(pair));
    EXPECT_EQ(first.quantile(pair, 0.25), second.quantile(pair, 0.25));
  }
}

// x = x0 / (1 - x0 t) blows up at t = 1 / x0.
TEST_P(OverMembers, LeaveOutFailedMembersOnlyIfAskedAndThenAtEveryTime) {
  model.derivative(x, x * x);
  const auto from = [&](const Vector& starts) {
    return placed(
        solve(model, Batch(starts.size(), {0.0, 1.0}).set(x, starts), {.rtol = 1e-9, .compile = false}));
  };
  const Solution solution = from({2, 0.5, 3, -1, 0});
  EXPECT_TRUE(refuses([&] { MemberStatistics{solution}; }, {"2 of 5", "skip_failed", "member 0"}));

  const MemberStatistics statistics(solution, {.levels = {1}, .skip_failed = true});
  EXPECT_EQ(statistics.members(), 3);
  EXPECT_EQ(statistics.failed_members(), 2);
  EXPECT_TRUE(agree(statistics.mean(x), {-1.0 / 6, 1.0 / 6}));
  EXPECT_TRUE(agree(statistics.variance(x), {7.0 / 18, 7.0 / 18}));
  EXPECT_TRUE(agree(statistics.quantile(x, 1), {0.5, 1}));
  EXPECT_TRUE(refuses(
      [&] {
        MemberStatistics(from({2, 3}), {.skip_failed = true});
      },
      {"no member was solved"}));
}

INSTANTIATE_TEST_SUITE_P(On, OverMembers, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST(StatisticsMisuse, IsNamed) {
  Model model;
  const Expr x = model.state("x", 1.0), k = model.parameter("k", 1);
  model.derivative(x, k);
  const auto at = [&](const std::vector<Vector>& times) {
    return solve(model, Batch::ragged(times), {.compile = false});
  };
  EXPECT_TRUE(refuses(
      [&] {
        MemberStatistics(at({{1, 2}, {1, 2}, {1, 3}}));
      },
      {"share their times", "member 2"}));
  EXPECT_TRUE(refuses([&] { MemberStatistics(at({{1, 2}, {1}})); }, {"share their times", "member 1"}));
  EXPECT_TRUE(refuses([] { MemberStatistics{Solution()}; }, {"empty"}));

  const Solution solution = at({{1, 2}, {1, 2}});
  for (const double level : Vector{-0.1, 1.5, NAN})
    EXPECT_TRUE(refuses([&] { MemberStatistics(solution, {.levels = {0.5, level}}); }, {"level", "[0, 1]"}));
  const MemberStatistics statistics(solution, {.levels = {0.5}});
  EXPECT_TRUE(agree(statistics.mean(x), {2, 3}));
  EXPECT_TRUE(refuses([&] { statistics.quantile(x, 0.25); }, {"0.25", "[0.5]"}));
  EXPECT_TRUE(refuses([&] { statistics.mean(k); }, {"not a state"}));
}

}  // namespace
}  // namespace costate::test
