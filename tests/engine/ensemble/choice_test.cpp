// When a kernel runs, when the host does the work instead, and which ensembles are refused.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Choice : public EachSetting {
 protected:
  /// Expects the interpreter to have given the gradient of u(1), and returns its note.
  std::string interpreted(const Expr& u) const {
    const Evaluation result = Objective(model, {1}, u, options).evaluate(model.parameters());
    EXPECT_EQ(result.choices().backend, Backend::interpreter);
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a, -2 * a}));
    EXPECT_TRUE(mentions(result.report(), {result.choices().note}));
    return result.choices().note;
  }

  /// The same for a model that the ensemble's GPU has left to the host.
  std::string on_host(const Expr& u) const {
    const Evaluation result = Objective(model, {1}, u, options).evaluate(model.parameters());
    EXPECT_EQ(result.choices().devices[0], Device::cpu());
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a, -2 * a}));
    EXPECT_TRUE(mentions(result.report(), {result.choices().note}));
    return result.choices().note;
  }

  /// Preparing fails, before any solve.
  testing::AssertionResult refused(const Expr& u, std::initializer_list<std::string_view> words) const {
    EXPECT_TRUE(refuses([&] { Solver(model, options); }, words));
    return refuses([&] { Objective(model, {1}, u, options); }, words);
  }
};
using DefaultChoice = Choice;
using GpuChoice = Choice;
using ForwardChoice = Choice;
const Settings reverse = kernels().only(Sensitivity::discrete);
INSTANTIATE_TEST_SUITE_P(Kernel, Choice, reverse.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, DefaultChoice, reverse.only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, GpuChoice, reverse.without(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ForwardChoice,
                         kernels().only(Sensitivity::forward).without(Target::cpu).all(), EachSetting::label);

TEST_P(DefaultChoice, PreparedObjectsCompileButASingleSolveDoesNot) {
  const Expr u = decay();
  options.ensemble = {};
  EXPECT_TRUE(agree(checked(Solver(model, options).solve(model.parameters(), {1})).states(), 2 * a));
  EXPECT_TRUE(agree(evaluate({1}, u).by_parameters()["k"], -2 * a));
  EXPECT_EQ(solve(model, {1}, options).choices().backend, Backend::interpreter);
  options.compile = false;
  EXPECT_EQ(interpreted(u), "");
}

TEST_P(DefaultChoice, EveryMethodModeAndSizeIsCompiled) {
  const Expr u = decay(), padding = model.state("padding", std::vector(99, 1.0));
  model.derivative(padding, -padding);
  options.ensemble = {};
  options.sensitivity = Sensitivity::interpolating;
  options.dense_output = true;
  for (const Method method : {Method::tsit5, Method::bdf, Method::odeint_cash_karp}) {
    options.method = method;
    EXPECT_TRUE(agree(evaluate({1}, u).by_parameters()["k"], -2 * a));
    EXPECT_TRUE(agree(checked(Solver(model, options).solve(model.parameters(), {2})).at(1)[0], 2 * a));
  }
}

TEST_P(GpuChoice, TooManyStatesGoToTheHostWithANote) {
  const Expr u = decay();
  model.derivative(model.state("padding", std::vector(199, 1.0)), 0);
  EXPECT_TRUE(mentions(on_host(u), {"200 states"}));
}

TEST_P(GpuChoice, TooManyWeightsGoToTheHostWithANote) {
  const Expr u = decay();
  model.derivative(model.state("v", 0.0), model.network("net", mlp({1, 200, 200, 1}))(u));
  EXPECT_TRUE(mentions(on_host(u), {"too large"}));
}

TEST_P(ForwardChoice, TooManyDirectionsGoToTheHostWithANote) {
  const Expr u = decay();
  model.derivative(model.state("v", 0.0), model.network("net", mlp({1, 64, 1}))(u));
  EXPECT_TRUE(mentions(on_host(u), {"forward"}));
}

TEST_P(Choice, WhatAKernelLacksIsRefusedInAnEnsemble) {
  const Expr u = decay();
  options.sensitivity = Sensitivity::interpolating;
  EXPECT_TRUE(refused(u, {"interpolating", "discrete"}));
  options.sensitivity = Sensitivity::discrete;
  options.dense_output = true;
  EXPECT_TRUE(refused(u, {"dense"}));
}

TEST_P(Choice, SenselessEnsemblesAreRefused) {
  const Expr u = decay();
  options.ensemble = {.devices = {device()}, .threads = -1};
  EXPECT_TRUE(refused(u, {"threads", "-1"}));
  options.ensemble = {.devices = {device()}, .tape_steps = 0};
  EXPECT_TRUE(refused(u, {"tape_steps", "0"}));
  options.ensemble = {.devices = {Device::cuda(99)}};
  EXPECT_TRUE(refused(u, {"cuda:99 is not available"}));
  options.ensemble = {.devices = {device(), Device::cpu()}};
  EXPECT_TRUE(refused(u, {"devices"}));
}

}  // namespace
}  // namespace costate::test
