// Levenberg-Marquardt, its standard errors, and many starts.
#include <gmock/gmock.h>

#include "tests/support/agree.hpp"
#include "tests/support/decay_data.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// x = intercept + slope t, and data whose regression line is 1.4 + 0.8 t with squared residuals of 3.6.
struct Line {
  Model model;
  Expr intercept = model.parameter("intercept", 3), slope = model.parameter("slope", 2);
  Expr x = model.state("x", intercept), seen = model.data("seen");
  Batch batch = Batch(linspace(0, 5, 6)).set(seen, {1, 3, 2, 5, 4, NAN});
  // s^2 = 3.6 / 3, and the times have the mean 2 and squared deviations of 10.
  double intercept_error = std::sqrt(1.2 * (1 / 5.0 + 4 / 10.0)), slope_error = std::sqrt(1.2 / 10);

  Fit fit(const TrainOptions& options = {}) const {
    Objective objective(model, batch, squared_error(x, seen), {.compile = false});
    return train(objective, LevenbergMarquardt{}, options);
  }
};

TEST(Marquardt, GivesTheStandardErrorsOfLinearRegressionOnEitherScale) {
  Line line;
  line.model.derivative(line.x, line.slope * line.model.constant("unit", 1));
  for (const bool log : {false, true}) {
    const Fit fit = line.fit({.bounds = {{.name = "slope", .log = log}}});
    EXPECT_EQ(fit.stop, StopReason::converged);
    EXPECT_LT(fit.history.size(), 12);
    EXPECT_TRUE(agree(fit.parameters.values(), {1.4, 0.8, 1}, 1e-5));
    EXPECT_NEAR(fit.loss, 3.6, 1e-10);
    EXPECT_EQ(fit.standard_errors.size(), 2);
    EXPECT_TRUE(agree(fit.standard_errors.at("intercept"), line.intercept_error));
    EXPECT_TRUE(agree(fit.standard_errors.at("slope"), line.slope_error));
  }
}

TEST(Marquardt, AParameterThatTheDataDoNotDetermineHasAnInfiniteError) {
  Line line;
  line.model.derivative(line.x, line.slope * line.model.parameter("twin", 1));
  line.model.parameter("unused", 1);
  const Fit fit = line.fit();
  EXPECT_NEAR(fit.parameters["slope"] * fit.parameters["twin"], 0.8, 1e-5);
  for (const char* name : {"slope", "twin", "unused"})
    EXPECT_EQ(fit.standard_errors.at(name), Vector{HUGE_VAL}) << name;
  // The twins take one degree of freedom between them.
  EXPECT_TRUE(agree(fit.standard_errors.at("intercept"), line.intercept_error, 1e-3));
}

TEST(Marquardt, GivesTheErrorsOfParallelLines) {
  // Each of m members has its own intercept. The pooled s^2 is 3.6 m / (4 m - 1).
  constexpr int m = 40;
  Line line;
  line.model.derivative(line.x, line.slope);
  Vector values;
  for (int member = 0; member < m; ++member) {
    for (const double value : {1, 3, 2, 5, 4}) values.push_back(value + member);
  }
  line.batch = Batch(m, linspace(0, 4, 5)).set(line.seen, values).set(line.intercept, {0.0});
  const Fit fit = line.fit();
  const double variance = 3.6 * m / (4 * m - 1);
  EXPECT_TRUE(agree(fit.batch.values(line.intercept), linspace(1.4, m + 0.4, m)));
  EXPECT_TRUE(agree(fit.standard_errors.at("slope"), std::sqrt(variance / (10 * m))));
  EXPECT_TRUE(agree(fit.standard_errors.at("intercept"),
                    Vector(m, std::sqrt(variance * (1 / 5.0 + 4 / (10.0 * m))))));
}

TEST(Marquardt, DoesNotMindTheScalesOfParameters) {
  Model model;
  const Expr x = model.state("x", 1e-7 * model.parameter("large", 1e7)), seen = model.data("seen");
  model.derivative(x, -1e6 * model.parameter("small", 2e-7) * x);
  Vector values = linspace(0.5, 4, 8);
  for (double& value : values) value = 2 * std::exp(-0.7 * value);
  Objective objective(model, Batch(linspace(0.5, 4, 8)).set(seen, values), square(x - seen),
                      {.rtol = 1e-10, .atol = 1e-12, .compile = false});
  const Fit fit = train(objective, LevenbergMarquardt{}, {.iterations = 15});
  EXPECT_TRUE(agree({fit.parameters["large"] / 2e7, fit.parameters["small"] / 7e-7}, {1, 1}, 1e-8));
}

TEST(Marquardt, ShortensAStepWhoseSolveFails) {
  Model model;
  const Expr x = model.state("x", 0);
  model.derivative(x, sqrt(model.parameter("p", 4)));
  Objective objective(model, {1.0}, square(x - 0.1), {.compile = false});
  const Fit fit = train(objective, LevenbergMarquardt{});
  EXPECT_GT(fit.failed_solves, 0);
  EXPECT_TRUE(fit.ok());
  EXPECT_NEAR(fit.parameters["p"], 0.01, 1e-10);
  EXPECT_EQ(fit.standard_errors.at("p"), Vector{HUGE_VAL});
}

/// x = amplitude sin(w t), seen for w = 4.3. The loss has a minimum near every w.
class MultiStart : public EachTarget {
 protected:
  MultiStart() {
    model.derivative(x, w * v);
    model.derivative(v, -w * x);
    for (const double t : times) values.push_back(1.5 * std::sin(4.3 * t));
  }

  Options options() const {
    return {.rtol = 1e-8,
            .compile = false,
            .ensemble = {GetParam() == Target::cpu ? std::vector<Device>{} : std::vector{device()}}};
  }

  Model model;
  Expr w = model.parameter("w", 1), amplitude = model.parameter("amplitude", 1);
  Expr x = model.state("x", 0), v = model.state("v", amplitude), seen = model.data("seen");
  Vector times = linspace(0.25, 10, 40), values;
};

TEST_P(MultiStart, FindsWhatOneStartMisses) {
  Objective objective(model, Batch(times).set(seen, values), square(x - seen), options());
  EXPECT_GT(train(objective, Lbfgs{}).loss, 30);
  const std::vector<Fit> fits = multi_start(objective, {{Lbfgs{}, 0}}, {.bounds = {{"w", 0.5, 8, true}}},
                                            {.count = 24, .evaluations = 25, .keep = 24});
  ASSERT_EQ(fits.size(), 24);
  EXPECT_TRUE(agree(fits[0].parameters.values(), {4.3, 1.5}, 1e-5));
  EXPECT_TRUE(std::ranges::is_sorted(fits, {}, &Fit::loss));
  EXPECT_GT(fits.back().loss, 30);
}

INSTANTIATE_TEST_SUITE_P(On, MultiStart, testing::Values(Target::cpu, Target::cuda), EachTarget::label);

TEST(ManyStarts, EachFollowsItsOwnLossWithThePenaltyAndTheMembersOwnParameters) {
  const DecayData decay;
  Objective objective = decay.objective(decay.batch({0.4, 0.9}).set(decay.k, {0.2}), square(decay.x0 - 1));
  const TrainOptions options{.bounds = {{"k", 0.01, 3}}};
  const Fit single = train(objective, LevenbergMarquardt{}, options);
  for (const Fit& fit : multi_start(objective, {{Lbfgs{}, 0}}, options, {.count = 5, .keep = 5})) {
    EXPECT_NEAR(fit.parameters["x0"], single.parameters["x0"], 1e-5);
    EXPECT_TRUE(agree(fit.batch.values(decay.k), single.batch.values(decay.k), 1e-5));
  }
  EXPECT_EQ(objective.batch().values(decay.k), Vector{0.2});
  EXPECT_TRUE(refuses([&] { multi_start(objective, {{Lbfgs{}}}); }, {"two finite bounds"}));
  EXPECT_TRUE(
      refuses([&] { multi_start(objective, {{Lbfgs{}}}, options, {.count = 2, .keep = 3}); }, {"3 of 2"}));
}

TEST(ManyStarts, ThoseThatFailDoNotHinderTheOthers) {
  Model model;
  const Expr x = model.state("x", 0);
  model.derivative(x, sqrt(model.parameter("p", -1)));
  Objective objective(model, {1.0}, square(x - 2), {.compile = false});
  const std::vector<Fit> fits =
      multi_start(objective, {{Lbfgs{}, 0}}, {.bounds = {{"p", -9, 9}}}, {.count = 9, .keep = 9});
  EXPECT_EQ(std::ranges::count_if(fits, &Fit::ok), 4);
  EXPECT_NEAR(fits[3].parameters["p"], 4, 1e-6);
}

}  // namespace
}  // namespace costate::test
