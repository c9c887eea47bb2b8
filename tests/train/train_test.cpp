// The optimisers, and what training does around them.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using testing::ContainsRegex;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Vector = std::vector<double>;

class Optimisers : public EachTarget {
 protected:
  /// A double on the host, and a float weight and bias on the device, all 1.
  Parameters ones() const {
    Model model;
    model.parameter("a", 1);
    model.network("net", mlp({1, 1}, Activation::tanh, {.precision = Precision::f32}), device());
    return model.parameters().set(Vector{1, 1, 1});
  }
};

TEST_P(Optimisers, AdamTakesTheHandComputedSteps) {
  AdamStepper stepper({.rate = 0.1, .beta1 = 0.5, .beta2 = 0.75, .epsilon = 1});
  Parameters parameters = ones();
  // The first step is rate g / (|g| + epsilon).
  stepper.step(parameters, ones().set(Vector{3, -1, 0}));
  EXPECT_THAT(parameters.values(), Pointwise(DoubleNear(1e-7), {0.925, 1.05, 1.0}));
  // The second has the mean (g1 + 2 g2) / 3 and the variance (3 g1^2 + 4 g2^2) / 7.
  stepper.set_rate(0.2);
  stepper.step(parameters, transfer(ones().set(Vector{-3, 2, 7}), Device::cpu()));
  EXPECT_NEAR(parameters["a"], 0.975, 1e-15);
  EXPECT_THAT(parameters.values("net"),
              Pointwise(DoubleNear(2e-7),
                        {1.05 - 0.2 / (std::sqrt(19.0 / 7) + 1), 1 - 0.2 * 14 / 3 / (std::sqrt(28) + 1)}));
}

TEST_P(Optimisers, AdamClipsByTheNormOverAllDevices) {
  const auto stepped = [&](double clip) {
    Parameters parameters = ones();
    AdamStepper({.rate = 1, .clip = clip, .epsilon = 1}).step(parameters, ones().set(Vector{4, -8, 8}));
    return parameters.values();
  };
  EXPECT_THAT(stepped(3), Pointwise(DoubleNear(2e-7), {1 - 1.0 / 2, 1 + 2.0 / 3, 1 - 2.0 / 3}));
  EXPECT_THAT(stepped(13), Pointwise(DoubleNear(2e-7), {1 - 4.0 / 5, 1 + 8.0 / 9, 1 - 8.0 / 9}));
}

TEST_P(Optimisers, LbfgsFindsTheMinimumOfRosenbrocksFunction) {
  Model model;
  const Expr a = model.parameter("a", -1.2), b = model.parameter("b", 1, {.device = device()});
  const Expr x = model.state("x", 0), y = model.state("y", 0);
  model.derivative(x, 1 - a);
  model.derivative(y, 10 * (transfer(b, Device::cpu()) - a * a));
  Objective objective(model, {1.0}, square(x) + square(y), {.fixed_step = 1, .compile = false});
  const Fit fit = train(objective, Lbfgs{}, {.iterations = 60});
  EXPECT_EQ(fit.stop, StopReason::converged);
  EXPECT_THAT(fit.parameters.values(), Pointwise(DoubleNear(1e-9), {1.0, 1.0}));
  EXPECT_TRUE(std::ranges::is_sorted(fit.history, std::greater()));
}

INSTANTIATE_TEST_SUITE_P(On, Optimisers, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

/// x' = sqrt(p) + q from 0, and the loss (x(1) - 0.1)^2. With q frozen at 0 the best p is 0.01, and the
/// first step of either optimiser lands below 0, where the solve fails.
template <class Optimiser>
class TrainingLoop : public testing::Test {
 protected:
  static Objective make_objective() {
    Model model;
    const Expr x = model.state("x", 0), p = model.parameter("p", 0.043);
    model.derivative(x, sqrt(p) + model.parameter("q", 0));
    model.freeze("q");
    return {model, {1.0}, square(x - 0.1), {.compile = false}};
  }

  Fit run(TrainOptions options) {
    Optimiser optimiser;
    if constexpr (std::same_as<Optimiser, Adam>) optimiser.rate = 0.05;
    options.progress = &text;
    return train(objective, optimiser, options);
  }

  Objective objective = make_objective();
  std::ostringstream text;
};

using BothOptimisers = testing::Types<Adam, Lbfgs>;
TYPED_TEST_SUITE(TrainingLoop, BothOptimisers);

TYPED_TEST(TrainingLoop, AFailedSolveShortensTheStepAndSaysSo) {
  const Fit fit = this->run({.iterations = 300, .target = 1e-8});
  EXPECT_EQ(fit.stop, StopReason::target);
  EXPECT_NEAR(fit.parameters["p"], 0.01, 2.1e-5);
  EXPECT_GT(fit.failed_solves, 0);
  EXPECT_THAT(fit.last_failure, HasSubstr("failed at t = 0"));
  EXPECT_THAT(this->text.str(), HasSubstr("shortening the step: " + fit.last_failure));
  EXPECT_THAT(this->text.str(), HasSubstr("failed solves: " + std::to_string(fit.failed_solves)));
}

TYPED_TEST(TrainingLoop, AFailingStartIsReportedAndLeftAlone) {
  const Fit fit = this->run({.start = this->objective.model().parameters().set("p", -1)});
  EXPECT_FALSE(fit.ok());
  EXPECT_EQ(fit.loss, HUGE_VAL);
  EXPECT_EQ(fit.parameters["p"], -1);
  EXPECT_TRUE(fit.history.empty());
  EXPECT_THAT(this->text.str(), HasSubstr("cannot start: " + fit.last_failure));
}

TYPED_TEST(TrainingLoop, FrozenBlocksStay) {
  const Fit fit = this->run({.iterations = 5, .start = this->objective.model().parameters().set("q", -0.03)});
  EXPECT_LT(fit.loss, fit.history[0]);
  EXPECT_EQ(fit.parameters["q"], -0.03);
}

TYPED_TEST(TrainingLoop, TheCallbackSeesEachIterationAndCanStop) {
  Vector losses;
  const Fit fit = this->run({.callback = [&](const Progress& progress) {
    EXPECT_EQ(progress.iteration, losses.size());
    EXPECT_NEAR(progress.loss, std::pow(std::sqrt(progress.parameters["p"]) - 0.1, 2), 1e-14);
    losses.push_back(progress.loss);
    EXPECT_EQ(progress.best_loss, std::ranges::min(losses));
    return progress.iteration < 2;
  }});
  EXPECT_EQ(fit.stop, StopReason::callback);
  EXPECT_EQ(losses.size(), 3);
  EXPECT_EQ(fit.history, losses);
}

TYPED_TEST(TrainingLoop, ProgressShowsTheLossAndTheTimeLeft) {
  EXPECT_EQ(this->run({.iterations = 2}).stop, StopReason::iterations);
  EXPECT_THAT(this->text.str(), ContainsRegex(" 1/2  loss [0-9.e-]+  [0-9.]+ s left"));
  EXPECT_THAT(this->text.str(), ContainsRegex(" 2/2  loss [0-9.e-]+  in [0-9.]+ s"));
}

TEST(TrainingResult, HoldsTheBestParametersNotTheLast) {
  Model model;
  const Expr x = model.state("x", 0);
  model.derivative(x, model.parameter("p", 0));
  Objective objective(model, {1.0}, square(x - 1), {.compile = false});
  // The first step has the size of the rate, and momentum carries the second past the minimum.
  const Fit fit = train(objective, Adam{.rate = 0.9}, {.iterations = 2});
  EXPECT_THAT(fit.history, ElementsAre(DoubleNear(1, 1e-12), DoubleNear(0.01, 1e-8), testing::Gt(0.1)));
  EXPECT_EQ(fit.loss, fit.history[1]);
  EXPECT_NEAR(fit.parameters["p"], 0.9, 1e-8);
}

}  // namespace
}  // namespace costate::test
