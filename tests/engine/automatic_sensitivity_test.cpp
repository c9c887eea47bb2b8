#include <cmath>
#include <costate/costate.hpp>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using enum Sensitivity;

/// u' = -mean(k) u from 1, with all k = 1. The loss is the mean of u over states and times.
struct Decay {
  int states = 1, parameters = 1;
  std::size_t observations = 1;
  Options options{};

  static Batch times(std::size_t count) { return linspace(1.0 / static_cast<double>(count), 1, count); }

  Objective objective() const {
    Model model;
    const Expr u = model.state("u", std::vector(states, 1.0));
    const Expr k = model.parameter("k", std::vector(parameters, 1.0), {parameters, 1});
    model.derivative(u, -sum(k) / parameters * u);
    return {model, observations == 1 ? Batch{1.0} : times(observations), sum(u) / states, options};
  }

  /// Also checks the gradient.
  Choices choices() const {
    Objective own = objective();
    const Evaluation result = own.evaluate(own.model().parameters());
    double expected = 0;
    for (std::size_t i = 1; i <= observations; ++i) {
      const double t = static_cast<double>(i) / static_cast<double>(observations);
      expected -= t * std::exp(-t) / parameters;
    }
    EXPECT_TRUE(agree(result.by_parameters().values(), std::vector(parameters, expected), 1e-4));
    return result.choices();
  }
};

TEST(AutomaticSensitivity, IsForwardForFewParametersOnly) {
  const Choices few = Decay{.parameters = 2}.choices(), many = Decay{.parameters = 12}.choices();
  EXPECT_EQ(few.sensitivity, forward);
  EXPECT_EQ(many.sensitivity, discrete);
  EXPECT_EQ(few.backend, Backend::kernel);
  EXPECT_EQ(many.backend, Backend::kernel);
  EXPECT_TRUE(mentions(few.reason,
                       {"chose forward", "1 state,", "2 parameters", "1 observation,", "compiled on cpu"}));
}

TEST(AutomaticSensitivity, IsDiscreteWhereTheStatesFillTheVectors) {
  const Choices choices = Decay{.states = 26, .parameters = 3}.choices();
  EXPECT_EQ(choices.sensitivity, discrete);
  EXPECT_EQ(choices.backend, Backend::kernel);
  EXPECT_EQ(choices.note, "");
}

TEST(AutomaticSensitivity, OnAGpuIsForwardWhileTheTangentsFitTheRegisters) {
  const SimulatedGpus gpus(1);
  const Options options{.ensemble = {{Device::cuda(0)}}};
  EXPECT_EQ((Decay{2, 4, 1, options}.choices().sensitivity), forward);
  EXPECT_EQ((Decay{8, 3, 1, options}.choices().sensitivity), discrete);
}

TEST(AutomaticSensitivity, FollowsTheObservationsOfEachBatchAndNotItsHistory) {
  Objective objective = Decay{.states = 200, .parameters = 4, .options = {.method = Method::bdf}}.objective();
  const Parameters parameters = objective.model().parameters();
  const Evaluation first = objective.evaluate(parameters);
  EXPECT_EQ(first.choices().sensitivity, interpolating);
  objective.set_batch(Decay::times(500));
  const Choices many = objective.evaluate(parameters).choices();
  EXPECT_EQ(many.sensitivity, forward);
  EXPECT_TRUE(mentions(many.reason, {"200 states", "500 observations", "stage by stage"}));
  objective.set_batch({1.0});
  EXPECT_EQ(objective.evaluate(parameters).by_parameters().values(), first.by_parameters().values());
}

// As in published models of signalling. The backward solve of the interpolating adjoint would take three
// times as long.
TEST(AutomaticSensitivity, IsDiscreteForManyStatesAndParametersWithFewObservations) {
  for (const int states : {4, 25, 500}) EXPECT_EQ((Decay{states, 20, 6}.choices().sensitivity), discrete);
}

TEST(AutomaticSensitivity, IsDiscreteForANetwork) {
  for (const Activation activation : {Activation::tanh, Activation::relu}) {
    Model model;
    const Expr u = model.state("u", 1.0);
    model.derivative(u, model.network("net", mlp({1, 64, 64, 1}, activation))({u})[0]);
    const Choices choices = Objective(model, {1.0}, u).evaluate(model.parameters()).choices();
    EXPECT_EQ(choices.sensitivity, discrete);
  }
}

TEST(AutomaticSensitivity, IsNeverDiscreteWithTheMethodsOfOtherLibraries) {
  for (const Method method : {Method::bdf, Method::adams, Method::odeint_dopri5}) {
    const Options options{.method = method, .rtol = 1e-8};
    EXPECT_EQ((Decay{100, 100, 1, options}.choices().sensitivity), interpolating);
    EXPECT_EQ((Decay{100, 1, 1000, options}.choices().sensitivity), forward);
  }
}

TEST(AutomaticSensitivity, IsNeverInterpolatingInAnEnsembleOrWithFixedSteps) {
  for (const Options& options : {Options{.ensemble = {{Device::cpu()}}}, Options{.fixed_step = 0.1}})
    EXPECT_EQ((Decay{200, 4, 1, options}.choices().sensitivity), discrete);
}

TEST(AutomaticSensitivity, GivesNoReasonForTheUsersChoice) {
  const Choices choices = Decay{.options = {.sensitivity = interpolating}}.choices();
  EXPECT_EQ(choices.sensitivity, interpolating);
  EXPECT_EQ(choices.reason, "");
}

}  // namespace
}  // namespace costate::test
