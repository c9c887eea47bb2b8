// Second derivatives of a loss, against closed forms.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/agree.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;
using Formula = std::function<long double(const std::vector<long double>&)>;

/// Of a closed form, by central differences in long double. They have about nine digits.
Vector hessian_of(const Formula& formula, const Vector& point) {
  Vector entries;
  for (std::size_t i = 0; i < point.size(); ++i) {
    for (std::size_t j = 0; j < point.size(); ++j) {
      const long double h = 1e-5L;
      long double sum = 0;
      for (const int by_i : {-1, 1}) {
        for (const int by_j : {-1, 1}) {
          std::vector<long double> moved(point.begin(), point.end());
          moved[i] += by_i * h;
          moved[j] += by_j * h;
          sum += by_i * by_j * formula(moved);
        }
      }
      entries.push_back(static_cast<double>(sum / (4 * h * h)));
    }
  }
  return entries;
}

testing::AssertionResult has_hessian(const Model& model, const Batch& batch, const Loss& loss,
                                     const Formula& formula, const Options& options = {},
                                     double tolerance = 2e-5) {
  const Parameters point = model.parameters();
  return agree(Objective(model, batch, loss, options).hessian(point).values,
               hessian_of(formula, point.values()), tolerance);
}

class Hessians : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(On, Hessians, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Hessians, kernels().all(), EachSetting::label);

TEST_P(Hessians, OfADecayHaveTheClosedForm) {
  const Expr u = decay();
  Objective objective(model, {1.0}, square(u), options);
  const Gradient product =
      checked(objective.hessian_product(model.parameters(), model.parameters().set("k", 3)));
  EXPECT_TRUE(agree(product.by_parameters()["k"], 3 * 5.886071059));
  EXPECT_TRUE(agree(objective.hessian(model.parameters())("k", "k"), 5.886071059));
}

TEST_P(Hessians, PassThroughABounce) {
  const Expr g = model.parameter("g", 9), e = model.parameter("e", 0.8);
  const Expr h = model.state("h", 2), v = model.state("v", 0.0);
  rate(h, v);
  rate(v, -g);
  model.when(falls(h), {{v, -e * v}});
  const Formula height = [](const auto& p) {
    const long double flight = 1 - std::sqrt(4 / p[0]);
    return p[1] * std::sqrt(4 * p[0]) * flight - p[0] * flight * flight / 2;
  };
  EXPECT_TRUE(has_hessian(model, {1.0}, {h}, height, options, 1e-6));
}

TEST(Hessian, OfADecayHasItsDigitsWithNoOptionSet) {
  Model model;
  const Expr u = model.state("u", 2);
  model.derivative(u, -model.parameter("k", 0.5) * u);
  EXPECT_TRUE(agree(Objective(model, {1.0}, square(u)).hessian(model.parameters())("k", "k"), 5.886071059));
}

TEST(Hessian, OfANetworkTakesFewMoreEvaluationsThanItsGradient) {
  Model model;
  const Expr y = model.state("y", Vector(4));
  model.derivative(y, model.network("net", mlp({4, 48, 48, 4}))(y) - 0.3 * y);
  Vector starts(4 * 16);
  for (std::size_t i = 0; i < starts.size(); ++i) starts[i] = std::sin(1.7 * static_cast<double>(i + 1));
  Objective objective(model, Batch(16, {1.0, 3.0}).set(y, starts), sum(square(y)));
  const Evaluation gradient = objective.evaluate(model.parameters());
  EXPECT_LT(objective.hessian_product(model.parameters(), gradient.by_parameters()).stats().rhs_evals,
            2 * gradient.stats().rhs_evals);
}

// x - rest is multiplied by exp(c (t^2 / 30 - t)), which sinks to exp(-7.5 c) and is 1 again at t = 30.
TEST(Hessian, AndTheGradientFollowTangentsThatSinkWhileTheStateRests) {
  for (const double rest : {0, 1}) {
    for (const double c : {3, 6}) {
      for (const Sensitivity mode :
           {Sensitivity::forward, Sensitivity::discrete, Sensitivity::interpolating}) {
        SCOPED_TRACE(testing::Message() << rest << ", " << c << ", " << name(mode));
        Model model;
        const Expr p = model.parameter("p", 0.0), x = model.state("x", rest + p);
        model.derivative(x, c * (model.time() / 15 - 1) * (x - rest));
        Objective objective(model, {30.0}, square(x - rest + 1), {.sensitivity = mode});
        EXPECT_TRUE(agree(objective.evaluate(model.parameters()).by_parameters()["p"], 2, 1e-4));
        EXPECT_TRUE(agree(objective.hessian(model.parameters()).values, 2, 1e-4));
      }
    }
  }
}

TEST(Hessian, IsRightInAnyUnitWhereTheStateAndItsTangentAreZero) {
  for (const double unit : {1.0, 1e-4, 1e-12}) {
    Model model;
    const Expr x = model.state("x", unit * square(model.parameter("p", 0.0)));
    model.derivative(x, 3 * (model.time() / 15 - 1) * x);
    EXPECT_TRUE(agree(Objective(model, {30.0}, x).hessian(model.parameters()).values, 2 * unit, 1e-4))
        << unit;
  }
}

TEST(Hessian, HasAllTermsOfALossAndLeavesOutWhatIsFrozen) {
  Model model;
  const Expr c = model.constant("c", 2), k = model.parameter("k", 0.5), u0 = model.parameter("u0", 1.5);
  const Expr u = model.state("u", square(u0));
  model.derivative(u, -k * u);
  const Loss loss{.observed = u, .integral = c * square(u), .penalty = k * sin(u0), .final = pow(u, 3)};
  const Formula formula = [](const auto& p) {
    const auto at = [&](double t) { return p[1] * p[1] * std::exp(-p[0] * t); };
    return at(1) + at(2) + (at(0) * at(0) - at(2) * at(2)) / p[0] + p[0] * std::sin(p[1]) +
           std::pow(at(2), 3);
  };
  const ParameterMatrix hessian = Objective(model, {1.0, 2.0}, loss).hessian(model.parameters());
  EXPECT_TRUE(agree(hessian.values, hessian_of(formula, {0.5, 1.5}), 1e-5));
  EXPECT_TRUE(refuses([&] { hessian("c", "k"); }, {"no fitted parameter 'c'"}));
}

TEST(Hessian, JoinsSharedValuesAndThoseOfMembers) {
  Model model;
  const Expr own = model.parameter("own", {0, 0}, {2, 1}), k = model.parameter("k", 0.5);
  const Expr u = model.state("u", own[0]);
  model.derivative(u, -k * own[1] * u);
  const Formula formula = [](const auto& p) {
    return p[0] * p[0] * std::exp(-2 * p[4] * p[1]) + p[2] * p[2] * std::exp(-2 * p[4] * p[3]);
  };
  Objective objective(model, Batch(2, {1.0}).set(own, {1, 2, 3, 0.5}), square(u));
  const Vector expected = hessian_of(formula, {1, 2, 3, 0.5, 0.5});
  EXPECT_TRUE(agree(objective.hessian(model.parameters()).values, expected, 1e-5));
  const Gradient product = objective.hessian_product(model.parameters(), model.parameters().set("k", 1));
  EXPECT_TRUE(agree(product.of(own, 1), {expected[22], expected[23]}, 1e-5));
}

TEST(Hessian, HasTheTermsOfMovingDosesSwitchesAndStops) {
  Model model;
  const Expr k = model.parameter("k", 0.5), lag = model.parameter("lag", 0.7),
             level = model.parameter("level", 0.4);
  const Expr u = model.state("u", 0.0);
  model.derivative(u, -k * select(model.time() < 2 * lag, 1, 2) * u);
  model.at(lag, {{u, u + k + 1}});
  model.stop_when(falls(u, level));
  const Formula formula = [](const auto& p) {
    const long double stop = 2 * p[1] + (std::log((p[0] + 1) / p[2]) - p[0] * p[1]) / (2 * p[0]);
    return stop * stop * p[2] + (p[0] + 1 - p[2] + (p[0] + 1) * (1 - std::exp(-p[0] * p[1]))) / (2 * p[0]);
  };
  EXPECT_TRUE(
      has_hessian(model, Batch(1, {}).until(9), {.integral = u, .final = square(model.time()) * u}, formula));
}

// Each entry rises at the rate 1 until it passes its level, and then grows away from it.
TEST(Hessian, HasTheTermsOfArraysOfKinks) {
  Model model;
  const Expr levels = model.parameter("levels", {0.3, 0.6}, {2, 1}), u = model.state("u", Vector(2));
  model.derivative(u, 1 + relu(u - levels));
  const Formula formula = [](const auto& p) {
    return p[0] + p[1] + std::expm1(1 - p[0]) + std::expm1(1 - p[1]);
  };
  EXPECT_TRUE(has_hessian(model, {1.0}, {u}, formula));
}

TEST(Hessian, PassesThroughFittedInputsAndAssignedParameters) {
  Model model;
  const Expr knots = model.parameter("knots", {0.5, 1.5}, {2, 1}), gain = model.parameter("gain", 0.8);
  const Expr u = model.state("u", 1);
  model.derivative(u, gain * model.input("c", {0, 1}, knots, Interpolation::linear) * u);
  model.at({1.0}, {{gain, square(gain)}});
  const Formula formula = [](const auto& p) {
    return std::exp(p[2] * (p[0] + p[1]) / 2 + p[2] * p[2] * p[1]);
  };
  EXPECT_TRUE(has_hessian(model, {2.0}, {u}, formula));
}

TEST(Hessian, PassesThroughAConstraintAndAMassMatrix) {
  Model model;
  const Expr k = model.parameter("k", 0.5), m = model.parameter("m", 2);
  const Expr x = model.state("x", 1), z = model.algebraic("z", 3);
  model.equation(m * model.rate(x), -k * square(z));
  model.equation(pow(z, 2), x);
  model.when(falls(z, 0.9), {{x, x + 1}});
  const Formula formula = [](const auto& p) { return std::sqrt(1.81L / 0.81L * std::exp(-2 * p[0] / p[1])); };
  EXPECT_TRUE(has_hessian(model, {2.0}, {z}, formula));
}

// The fast state follows the slow one at a distance of 1e-6, and its crossing changes the slow one.
TEST(Hessian, IsRightAtACrossingOfAStiffState) {
  Model model;
  const Expr k = model.parameter("k", 0.5), level = model.parameter("level", 0.6);
  const Expr slow = model.state("slow", 1), fast = model.state("fast", 1), total = model.state("total", 0.0);
  model.derivative(slow, -k * slow);
  model.derivative(fast, 1e7 * (square(slow) - fast));
  model.derivative(total, 0);
  model.when(falls(fast, level), {{total, square(model.time())}});
  const Formula formula = [](const auto& p) { return std::pow(std::log(p[1]) / (2 * p[0]), 2); };
  EXPECT_TRUE(has_hessian(model, {2.0}, {total}, formula, {}, 1e-4));
}

TEST(Hessian, IsRightAtACrossingThatReadsOnlyTheTime) {
  Model model;
  const Expr period = model.parameter("period", 1.3), level = model.parameter("level", 2), t = model.time();
  const Expr x = model.state("x", 0.0), y = model.state("y", 0.0);
  model.derivative(x, select(t / period > 1, 1, 0));
  model.derivative(y, 0);
  model.when(rises(square(t), level), {{y, pow(t, 3)}});
  EXPECT_TRUE(has_hessian(model, {3.0}, {square(x) + y},
                          [](const auto& p) { return std::pow(3 - p[0], 2) + std::pow(p[1], 1.5L); }));
}

TEST(Hessian, IsFoundWhereOnlyTheLossHasSecondDerivatives) {
  Model model;
  const Expr lag = model.parameter("lag", 0.7), x = model.state("x", 0.0);
  model.derivative(x, sqrt(relu(model.time() - lag)));
  EXPECT_TRUE(has_hessian(
      model, {2.0}, {x}, [](const auto& p) { return std::pow(2 - p[0], 1.5L) / 1.5L; }, {}, 1e-3));
}

TEST(Hessian, PassesThroughSteadyStates) {
  Model isolated;
  const Expr source = isolated.parameter("source", 2), k = isolated.parameter("k", 0.5),
             u = isolated.state("u", 1);
  isolated.derivative(u, source - k * square(u));
  isolated.at({0.0}, steady_state(isolated));
  EXPECT_TRUE(
      has_hessian(isolated, {1.0}, {pow(u, 3)}, [](const auto& p) { return std::pow(p[0] / p[1], 1.5L); }));

  Model conserving;
  const Expr total = conserving.parameter("total", 2), rate = conserving.parameter("rate", 0.5);
  const Expr a = conserving.state("a", total), b = conserving.state("b", 0.0);
  conserving.derivative(a, b - rate * a);
  conserving.derivative(b, rate * a - b);
  conserving.at({0.0}, steady_state(conserving));
  EXPECT_TRUE(has_hessian(conserving, {1.0}, {square(a)},
                          [](const auto& p) { return std::pow(p[0] / (1 + p[1]), 2); }));
}

TEST(Hessian, PassesThroughAnExternalCall) {
  External rate{"rate", 2, 1,
                [](External::In x, External::Out y) { return y[0] = -x[0] * x[1] * x[1], true; }};
  for (const bool has_jacobian : {false, true}) {
    if (has_jacobian)
      rate.jacobian = [](External::In x, External::Out d) {
        return d[0] = -x[1] * x[1], d[1] = -2 * x[0] * x[1], true;
      };
    Model model;
    const Expr k = model.parameter("k", 0.5), u = model.state("u", model.parameter("u0", 2));
    model.derivative(u, rate({k, u}));
    EXPECT_TRUE(has_hessian(
        model, {1.0}, {u}, [](const auto& p) { return p[1] / (1 + p[0] * p[1]); }, {}, 1e-4));
  }
}

TEST(Hessian, PassesThroughAKinkBeforeAnExternalCall) {
  const External twice{"twice", 1, 1, [](External::In x, External::Out y) { return y[0] = 2 * x[0], true; }};
  Model model;
  const Expr lag = model.parameter("lag", 0.7), x = model.state("x", 0.0);
  model.derivative(x, twice({relu(model.time() - lag)}));
  EXPECT_TRUE(has_hessian(
      model, {2.0}, {x}, [](const auto& p) { return std::pow(2 - p[0], 2); }, {}, 1e-4));
}

TEST(Hessian, FollowsTheBatchAndReportsFailures) {
  Model model;
  const Expr u = model.state("u", 1);
  model.derivative(u, model.parameter("k", 0.5) * square(u));
  Objective objective(model, {1.0}, u);
  const Parameters p = model.parameters();
  EXPECT_TRUE(agree(objective.hessian(p).values, 16, 1e-5));
  objective.set_batch({0.5});
  EXPECT_TRUE(agree(objective.hessian(p).values, 0.5 / std::pow(0.75, 3), 1e-5));
  objective.set_batch({3.0});
  EXPECT_FALSE(objective.hessian_product(p, p).ok());
  EXPECT_TRUE(refuses([&] { objective.hessian(p); }, {"there is no Hessian"}));
  EXPECT_TRUE(refuses([&] { objective.hessian_product(p, Parameters()); }, {"direction", "blocks"}));
}

TEST(ParameterMatrix, HasAnInverseThatMarksWhatIsNotDetermined) {
  const std::vector<Block> blocks{{.name = "a", .size = 2, .device = {}},
                                  {.name = "b", .offset = 2, .size = 1, .device = {}}};
  EXPECT_TRUE(agree(ParameterMatrix{blocks, {2, 1, 0, 1, 1, 0, 0, 0, 1e-20}}.inverse().values,
                    {1, -1, 0, -1, 2, 0, 0, 0, 1e20}));
  const ParameterMatrix flat = ParameterMatrix{blocks, {1, 2, 0, 2, 4, 0, 0, 0, 4}}.inverse();
  EXPECT_EQ(flat("a", "a", 1, 1), HUGE_VAL);
  EXPECT_TRUE(std::isnan(flat("a", "b")));
  EXPECT_EQ(flat("b", "b"), 0.25);
}

}  // namespace
}  // namespace costate::test
