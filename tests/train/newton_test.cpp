// Newton's method, and the covariance of a fit.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <costate/costate.hpp>
#include <filesystem>

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// The line a + b t, as an ODE, with data whose residuals are 0.1 (1, -1, -1, 1) at a = 1 and b = 2.
struct Line {
  Line() { model.derivative(y, b); }

  Model model;
  Expr a = model.parameter("a", 0.3), b = model.parameter("b", 0.5), y = model.state("y", a),
       seen = model.data("seen");
  Batch batch = Batch({0.0, 1.0, 2.0, 3.0}).set(seen, {1.1, 2.9, 4.9, 7.1});
  /// The covariance for noise of this variance.
  static Vector covariance(double noise) { return {0.7 * noise, -0.3 * noise, -0.3 * noise, 0.2 * noise}; }
};

TEST(Covariance, OfALineIsThatOfLinearRegression) {
  const Line line;
  Objective squares(line.model, line.batch, squared_error(line.y, line.seen));
  Objective likelihood(line.model, line.batch, gaussian_nll(line.y, line.seen, 0.5));
  for (const Optimiser& optimiser : {Optimiser(LevenbergMarquardt{}), Optimiser(Newton{})}) {
    const Fit fit = train(squares, optimiser, {.bounds = {{.name = "b", .log = true}}});
    EXPECT_TRUE(agree(fit.parameters.values(), {1, 2}));
    EXPECT_TRUE(agree(fit.covariance.values, Line::covariance(0.04 / 2), 1e-5));
    EXPECT_TRUE(agree(fit.standard_errors.at("b"), std::sqrt(fit.covariance("b", "b")), 1e-12));
  }
  EXPECT_TRUE(agree(train(likelihood, LevenbergMarquardt{.known_noise = true}).covariance.values,
                    Line::covariance(0.25)));
  EXPECT_TRUE(
      agree(train(likelihood, Newton{.known_noise = true}).covariance.values, Line::covariance(0.25)));
}

TEST(Covariance, WithFittedNoiseIsTheInverseHessianAndHoldsWhatLiesOnABound) {
  Line line;
  Objective objective(line.model, line.batch,
                      gaussian_nll(line.y, line.seen, line.model.parameter("sigma", 1)));
  Fit fit = train(objective, Newton{}, {.bounds = {{"sigma", 1e-3}}});
  EXPECT_TRUE(agree(fit.parameters.values(), {1, 2, 0.1}));
  EXPECT_TRUE(agree(fit.covariance.values, {0.007, -0.003, 0, -0.003, 0.002, 0, 0, 0, 0.01 / 8}, 1e-5));
  fit = train(objective, Newton{}, {.bounds = {{"sigma", 0.5}}});
  EXPECT_EQ(fit.parameters["sigma"], 0.5);
  EXPECT_TRUE(std::isnan(fit.standard_errors.at("sigma")[0]));
  EXPECT_TRUE(agree(fit.covariance("a", "b"), -0.3 * 0.25));
}

TEST(NewtonsMethod, FollowsRosenbrocksValleyInAnyUnits) {
  Model model;
  const Expr x = 1e8 * model.parameter("x", -1.2e-8), y = 1e-6 * model.parameter("y", 1e6);
  Objective objective(model, {0.0}, 100 * square(y - square(x)) + square(1 - x));
  const Fit fit = train(objective, Newton{});
  EXPECT_EQ(fit.stop, StopReason::converged);
  EXPECT_TRUE(agree({1e8 * fit.parameters["x"], 1e-6 * fit.parameters["y"]}, {1, 1}, 1e-9));
  EXPECT_LT(fit.history.size(), 40);
}

TEST(NewtonsMethod, LeavesASaddleAndSlidesAlongABound) {
  Model model;
  const Expr x = model.parameter("x", 1e-6), y = model.parameter("y", 1), z = model.parameter("z", 0.0);
  Objective objective(model, {0.0}, square(square(x) - 1) + square(y + 1) + 50 * square(z - y - 2));
  const Fit fit = train(objective, Newton{}, {.bounds = {{"y", 0}}});
  EXPECT_TRUE(agree(fit.parameters.values(), {1, 0, 2}));
}

TEST(NewtonsMethod, FitsMembersOwnValuesAlsoByShooting) {
  Model model;
  const Expr k = model.parameter("k", 0.1), start = model.parameter("start", 1), u = model.state("u", start),
             seen = model.data("seen");
  model.derivative(u, -k * u);
  const Vector times{0, 1, 2, 3, 4};
  Vector data;
  for (const double first : {2, 3}) {
    for (const double time : times) data.push_back(first * std::exp(-0.5 * time));
  }
  Objective objective(model, Batch(2, times).set(start, {1}).set(seen, data), square(u - seen));
  for (const int points : {0, 3}) {
    const Fit fit = train(objective, {{.optimiser = Newton{}, .iterations = 25, .shooting = {points}}});
    EXPECT_TRUE(agree(fit.parameters["k"], 0.5, 1e-5));
    EXPECT_TRUE(agree(fit.batch.values(start), {2, 3}, 1e-5));
    EXPECT_EQ(fit.covariance.size(), points == 0 ? 3 : 0);
  }
}

TEST(NewtonsMethod, GoesOnFromACheckpointAsWithoutABreak) {
  const std::string path =
      std::filesystem::temp_directory_path() / ("costate-newton-" + std::to_string(getpid()));
  const Line line;
  Objective objective(line.model, line.batch, cosh(line.y - line.seen));
  train(objective, Newton{}, {.iterations = 2, .checkpoint = {path}});
  EXPECT_EQ(train(objective, Newton{}, {.iterations = 5, .checkpoint = {path}}).history,
            train(objective, Newton{}, {.iterations = 5}).history);
  std::filesystem::remove(path);
  EXPECT_TRUE(refuses([&] { train(objective, Newton{.radius = 0}); }, {"Newton", "radius is 0"}));
}

}  // namespace
}  // namespace costate::test
