#include <cmath>
#include <costate/costate.hpp>

#include "src/device/pool.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/simulated_gpus.hpp"

namespace costate::test {
namespace {

using Row = SensitivityComparison::Row;
using enum Sensitivity;

const Row& row_of(const SensitivityComparison& comparison, std::optional<Sensitivity> mode,
                  std::size_t tolerance = 0) {
  const Row& row = comparison.rows.at(4 * tolerance + (mode ? static_cast<int>(*mode) : 0));
  EXPECT_EQ(row.sensitivity, mode);
  return row;
}

/// u' = -k u from 2, so u(2) = 2 exp(-2k), whose derivative by k is -4 exp(-2k).
class Compare : public testing::Test {
 protected:
  Compare() { model.derivative(u, -k * u); }

  SensitivityComparison compare(const ComparisonOptions& settings) const {
    return compare_sensitivities(Objective(model, batch, u, options), model.parameters(), settings);
  }
  Evaluation evaluate(Sensitivity mode, double rtol) const {
    Options own = options;
    own.sensitivity = mode;
    own.rtol = rtol;
    for (double& atol : own.atol.values) atol *= rtol / options.rtol;
    return Objective(model, batch, u, own).evaluate(model.parameters());
  }
  static double exact(double rate) { return -4 * std::exp(-2 * rate); }

  Model model;
  Expr u = model.state("u", 2.0), k = model.parameter("k", 1.5);
  Batch batch{2.0};
  Options options{.compile = false};
};

TEST_F(Compare, GivesEachModesErrorAndCountersAtEachTolerance) {
  const std::vector<double> tolerances{1e-3, 1e-6};
  const SensitivityComparison comparison = compare({.tolerances = tolerances});
  ASSERT_EQ(comparison.rows.size(), 8);
  EXPECT_LT(comparison.reference_error, 1e-10);
  for (std::size_t i = 0; i < tolerances.size(); ++i) {
    for (const Sensitivity mode : {forward, interpolating, discrete}) {
      const Row& row = row_of(comparison, mode, i);
      const Evaluation own = evaluate(mode, tolerances[i]);
      EXPECT_EQ(row.rtol, tolerances[i]);
      EXPECT_TRUE(agree(row.error, std::abs(own.by_parameters()["k"] / exact(1.5) - 1), 1e-2)) << name(mode);
      EXPECT_EQ(row.stats.steps, own.stats().steps);
      EXPECT_EQ(row.derivative_stats.rhs_evals, own.outcome().derivative_stats.rhs_evals);
    }
  }
  // With h = 1.5 cbrt(1e-6), a central difference of exp(-2k) is too large by (2h)^2 / 6.
  EXPECT_TRUE(agree(row_of(comparison, {}, 1).error, 0.03 * 0.03 / 6, 0.1));
  EXPECT_EQ(comparison.automatic, evaluate(automatic, 1e-6).choices().sensitivity);
  EXPECT_TRUE(mentions(comparison.report(), {"finite differences", "1.0e-06", "interpolating with dop853",
                                             "confirmed by discrete", "Sensitivity::automatic"}));
}

TEST_F(Compare, CountsTheMembersOwnParameters) {
  const std::vector<double> rates{0.1, 1.0, 3.0};
  batch = Batch(3, {2.0}).set(k, rates);
  const SensitivityComparison comparison = compare({.tolerances = {1e-3}});
  const Evaluation own = evaluate(discrete, 1e-3);
  double worst = 0;
  for (std::size_t i = 0; i < rates.size(); ++i)
    worst = std::max(worst, rates[i] * std::abs(own.of(k, i)[0] - exact(rates[i])));
  EXPECT_TRUE(agree(row_of(comparison, discrete).error, worst / std::abs(exact(1)), 1e-2));
  EXPECT_LT(row_of(comparison, {}).error, 2e-2);
}

TEST_F(Compare, KeepsFixedStepsInTheReference) {
  options.method = Method::rk4;
  options.fixed_step = 0.5;
  const SensitivityComparison comparison = compare({});
  ASSERT_EQ(comparison.rows.size(), 4);
  EXPECT_LT(comparison.reference_error, 1e-13);
  EXPECT_LT(row_of(comparison, forward).error, 1e-13);
  EXPECT_LT(row_of(comparison, {}).error, 1e-8);
  EXPECT_GT(row_of(comparison, interpolating).error, 1e-5);
}

TEST_F(Compare, SaysWhyAModeFailedOrWasSkipped) {
  options.max_backward_steps = 1;
  const SensitivityComparison comparison = compare({.tolerances = {1e-6}, .max_seconds = 0});
  EXPECT_TRUE(mentions(row_of(comparison, interpolating).failure, {"failed", "max_backward_steps"}));
  EXPECT_TRUE(std::isnan(row_of(comparison, interpolating).error));
  EXPECT_TRUE(mentions(row_of(comparison, forward).failure, {"skipped", "budget"}));
  EXPECT_TRUE(mentions(row_of(comparison, {}).failure, {"skipped", "budget"}));
  EXPECT_LT(row_of(comparison, discrete).error, 1e-5);
  EXPECT_TRUE(mentions(comparison.report(), {"skipped"}));
}

TEST_F(Compare, SaysThatAnEnsembleHasNoInterpolatingAdjoint) {
  options.ensemble.devices = {Device::cpu()};
  const SensitivityComparison comparison = compare({.tolerances = {1e-6}});
  EXPECT_TRUE(mentions(row_of(comparison, interpolating).failure, {"ensemble"}));
  for (const Sensitivity mode : {forward, discrete}) {
    EXPECT_EQ(row_of(comparison, mode).backend, Backend::kernel);
    EXPECT_LT(row_of(comparison, mode).error, 1e-5);
  }
}

TEST_F(Compare, RefusesBadOptionsAndALossThatFails) {
  EXPECT_TRUE(refuses([&] { compare({.tolerances = {}}); }, {"tolerances"}));
  EXPECT_TRUE(refuses([&] { compare({.tolerances = {1e-13}}); }, {"1e-13", "reference_rtol"}));
  EXPECT_TRUE(refuses([&] { compare({.reference_rtol = NAN}); }, {"reference_rtol"}));
  EXPECT_TRUE(refuses([&] { compare({.max_seconds = -1}); }, {"max_seconds", "-1"}));
  options.max_steps = 1;
  EXPECT_TRUE(refuses([&] { compare({}); }, {"the loss cannot be computed"}));
  model.freeze("k");
  EXPECT_TRUE(refuses([&] { compare({}); }, {"no parameter"}));
}

TEST(CompareStiff, TakesAnImplicitReference) {
  Model model;
  const Expr u = model.state("u", 0.0), level = model.parameter("level", 2);
  model.derivative(u, -1e7 * (u - level * sin(model.time())));
  const SensitivityComparison comparison = compare_sensitivities(
      Objective(model, {1.0}, u, {.compile = false}), model.parameters(), {.tolerances = {1e-6}});
  EXPECT_TRUE(mentions(comparison.reference, {"esdirk", "confirmed"}));
  EXPECT_LT(comparison.reference_error, 1e-8);
  for (const Row& row : comparison.rows) EXPECT_LT(row.error, 1e-4) << comparison.report();
}

TEST(CompareLarge, SkipsAColumnForEachOfAMillionParameters) {
  Model model;
  const Expr u = model.state("u", 1.0);
  model.derivative(u, model.network("net", mlp({1, 1000, 1000, 1}))({u})[0]);
  const SensitivityComparison comparison = compare_sensitivities(
      Objective(model, {0.1}, u), model.parameters(), {.tolerances = {1e-4}, .reference_rtol = 1e-9});
  EXPECT_TRUE(mentions(row_of(comparison, forward).failure, {"skipped"}));
  EXPECT_TRUE(mentions(row_of(comparison, {}).failure, {"skipped"}));
  EXPECT_LT(row_of(comparison, discrete).error, 1e-3);
  EXPECT_GT(row_of(comparison, discrete).host_bytes, 2 * 8e6);  // The weights and their gradient.
  EXPECT_EQ(row_of(comparison, discrete).device_bytes, 0);
}

TEST(CompareMemory, GrowsWithTheStepsThatAnAdjointKeeps) {
  Model model;
  const Expr u = model.state("u", std::vector(1000, 1.0));
  model.derivative(u, -model.parameter("k", 1) * u);
  const Objective objective(model, {1.0}, sum(u), {.method = Method::rk4, .fixed_step = 1e-3});
  const SensitivityComparison comparison = compare_sensitivities(objective, model.parameters());
  constexpr double all_states = 1000 * 1000 * sizeof(double);
  EXPECT_GT(row_of(comparison, discrete).host_bytes, all_states);
  EXPECT_GT(row_of(comparison, interpolating).host_bytes, all_states);
  EXPECT_LT(row_of(comparison, forward).host_bytes, all_states / 4);
}

TEST(CompareMemory, OnSimulatedGpusHasTheWeightsOfAFloatNetwork) {
  const SimulatedGpus gpus;
  Model model;
  const Expr u = model.state("u", 1.0);
  const Sequence layers = mlp({1, 64, 64, 1}, Activation::tanh, {.precision = Precision::f32});
  model.derivative(u, model.network("net", layers, Device::cuda(1))({u})[0]);
  const SensitivityComparison comparison = compare_sensitivities(
      Objective(model, {0.5}, u), model.parameters(), {.tolerances = {1e-4, 1e-9}, .max_seconds = 0});
  EXPECT_LT(comparison.reference_error, 1e-9);
  EXPECT_LT(row_of(comparison, discrete).error, 1e-3);
  EXPECT_GT(row_of(comparison, discrete).device_bytes, 2 * 64 * 64 * sizeof(float));
  EXPECT_TRUE(mentions(row_of(comparison, discrete, 1).failure, {"float"}));
}

TEST(PoolWatch, GivesTheMostThatWasInUseAtOnce) {
  const Buffer before(1 << 12);
  const detail::PoolWatch watch;
  for (int i = 0; i < 3; ++i) const Buffer first(1 << 10), second(1 << 11);
  EXPECT_EQ(watch.host_peak(), 8 * ((1 << 10) + (1 << 11)));
}

}  // namespace
}  // namespace costate::test
