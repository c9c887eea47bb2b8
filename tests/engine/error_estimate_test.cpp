// Options::check says how right a result is.
#include <fmt/format.h>

#include <cmath>

#include "tests/support/random_model.hpp"
#include "tests/support/seeds.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

bool is_within_ten(double estimate, double error) {
  constexpr double rounding = 1e-11;
  return estimate <= 10 * error + rounding && error <= 10 * estimate + rounding;
}

/// The worst entry of the shared parameters' gradient, as ErrorEstimate defines it.
double gradient_error(const Gradient& result, const Gradient& exact, const Parameters& at) {
  const std::vector<double> values = at.values(), a = result.by_parameters().values(),
                            b = exact.by_parameters().values();
  double worst = 0, largest = 0;
  for (const Block& block : at.blocks()) {
    for (std::size_t i = block.offset; i < block.offset + block.size; ++i) {
      const double size = block.is_network ? 1 : std::abs(values[i]);
      worst = std::max(worst, size * std::abs(a[i] - b[i]));
      largest = std::max(largest, size * std::abs(b[i]));
    }
  }
  return worst > 0 ? worst / largest : 0;
}

TEST(ErrorEstimates, AreWithinAFactorOfTenForRandomModels) {
  double models = 0, good = 0;
  for (const std::uint64_t seed : seeds(100)) {
    const RandomModel random(seed, Device::cpu());
    const Parameters at = random.parameters(0);
    const auto evaluate = [&](Options options) {
      options.skip_beyond_stop = true;
      options.compile = false;
      return Objective(random.model, random.batch(0), random.loss, options).evaluate(at);
    };
    const Evaluation result = evaluate({.check = true});
    const Evaluation exact = evaluate(
        {.method = Method::dop853, .sensitivity = Sensitivity::forward, .rtol = 1e-13, .atol = 1e-13});
    const ErrorEstimate estimate = result.error_estimate().value();
    const double error = gradient_error(result, exact, at);
    ++models;
    // The estimate also covers members' own parameters, which may be worse than the shared ones.
    good += is_within_ten(estimate.values, std::abs(result.loss() / exact.loss() - 1)) &&
            (random.has("own parameter") ? error <= 10 * estimate.derivatives
                                         : is_within_ten(estimate.derivatives, error));
  }
  if (std::getenv("COSTATE_RANDOM_COUNT") != nullptr)
    fmt::print("tally\tError estimates: models\t{}\ntally\tError estimates: within a factor of 10\t{}\n",
               models, good);
  EXPECT_GE(good, 0.95 * models);
}

TEST(ErrorEstimates, FlagLorenzAtThirtyButNotAtOne) {
  Model model;
  const Expr x = model.state("x", 1.0), y = model.state("y", 0.0), z = model.state("z", 0.0);
  model.derivative(x, 10 * (y - x));
  model.derivative(y, x * (28 - z) - y);
  model.derivative(z, x * y - 8.0 / 3 * z);
  EXPECT_FALSE(solve(model, {1}).error_estimate());
  EXPECT_LT(solve(model, {1}, {.check = true}).error_estimate()->values, 1e-4);
  const Solution late = solve(model, {30}, {.check = true});
  EXPECT_GT(late.error_estimate()->values, 0.01);
  EXPECT_TRUE(mentions(late.report(), {"estimated relative error"}));
}

using ErrorEstimatesByCall = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, ErrorEstimatesByCall, Settings().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ErrorEstimatesByCall, kernels().only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(ErrorEstimatesByCall, MatchTheClosedForm) {
  const Expr u = decay();
  options.rtol = 1e-3;
  options.atol = {};
  options.fixed_step *= 50;
  options.by_initial = false;
  options.check = true;
  const double value = 2 * std::exp(-4), slope = -8 * value;
  const auto expect = [](double estimate, double found, double exact) {
    EXPECT_TRUE(is_within_ten(estimate, std::abs(found / exact - 1)))
        << estimate << " for " << found / exact - 1;
  };
  Solver solver(model, options);
  const Parameters at = model.parameters();
  const Solution solution = solver.solve(at, {8});
  expect(solution.error_estimate()->values, solution.states()[0], value);
  const Gradient gradient = solver.pullback(solver.record(at, {8}), Values{1});
  expect(gradient.error_estimate()->derivatives, gradient.by_parameters()["k"], slope);
  for (const Jacobian& jacobian :
       {solver.jacobian(at, {8}), solver.jvp(at, {8}, {.parameters = model.parameters().set("k", 1)})})
    expect(jacobian.solution.error_estimate()->derivatives, jacobian(0), slope);
  const Prediction squared = predict(model, at, {8}, square(u), options);
  expect(squared.error_estimate()->values, squared.values()[0], value * value);
}

}  // namespace
}  // namespace costate::test
