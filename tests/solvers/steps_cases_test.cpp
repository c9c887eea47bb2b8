// Step control, non-finite values, precision and failure.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Steps : public EachSetting {
 protected:
  /// u' = p u^2 from 1, which blows up at t = 1 / p.
  Expr blow_up() {
    Expr u = model.state("u", 1.0);
    p = model.parameter("p", 1);
    rate(u, p * square(u));
    return u;
  }

  /// u' = -50 (u - sin t) from 1, which is unstable backward in time.
  Expr relaxation() {
    Expr u = model.state("u", 1.0);
    rate(u, -model.parameter("k", 50) * (u - sin(t)));
    return u;
  }

  /// The same as `decay`, with the rate from a float network.
  Expr float_decay() {
    Expr u = model.state("u", 2.0);
    const Sequence layer = mlp({1, 1}, Activation::tanh, {.precision = Precision::f32});
    model.derivative(u, model.network("net", layer, device())(u));
    weights = model.parameters().set("net", std::vector{-0.5, 0.0});
    return u;
  }

  Expr p;
  Parameters weights;
};
using AdaptiveSteps = Steps;
using ManyStates = Steps;
using BackwardBudget = Steps;

INSTANTIATE_TEST_SUITE_P(Each, Steps, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Steps, kernels().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, AdaptiveSteps, Settings().adaptive().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, AdaptiveSteps, kernels().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, ManyStates, Settings().adaptive().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, BackwardBudget, Settings().only(Sensitivity::interpolating).all(),
                         EachSetting::label);

TEST_P(AdaptiveSteps, RateUndefinedBeyondTheEndDoesNoHarm) {
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 3) * sqrt(1 - t));
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(agree(result.loss(), 2));
  EXPECT_TRUE(agree(result.by_parameters()["p"], 2.0 / 3));
}

TEST_P(AdaptiveSteps, NanTrialIsRejectedAndRetried) {
  const Expr u = model.state("u", 1.0);
  rate(u, -model.parameter("k", 1) * sqrt(u));
  options.first_step = 1.9;
  const Evaluation result = evaluate({1.9}, u);
  // The solution is a parabola, which the stages of esdirk follow exactly.
  EXPECT_TRUE(result.stats().rejected_steps > 0 || options.method == Method::esdirk);
  EXPECT_FALSE(result.outcome().probe_dropped);
  EXPECT_TRUE(agree(result.loss(), 0.0025));
  EXPECT_TRUE(agree(result.by_parameters()["k"], -0.095));
}

TEST_P(Steps, BlowUpFailsNamingItsTime) {
  const Expr u = blow_up();
  const Evaluation failed = evaluate({2}, u);
  EXPECT_EQ(failed.loss(), HUGE_VAL);
  EXPECT_NEAR(failed.outcome().time, 1, 1e-6 + 3 * options.fixed_step);
  EXPECT_TRUE(refuses([&] { failed.by_parameters(); }, {"the solve failed at t = "}));

  const Evaluation shorter = evaluate({0.5}, u);
  EXPECT_TRUE(agree({shorter.loss(), shorter.by_parameters()["p"]}, {2, 2}));
}

TEST_P(Steps, SensitivityIsRightWhileTheStateStaysAtZero) {
  const Expr u = model.state("u", 0.0);
  rate(u, -u + model.parameter("p", 0) * cos(10 * t));
  EXPECT_TRUE(agree(evaluate({2}, u).by_parameters()["p"], (std::cos(20) + 10 * std::sin(20) - b * b) / 101));
}

TEST_P(Steps, GradientQuadratureIsUnderErrorControl) {
  const Expr u = model.state("u", 0.0), c = model.parameter("c", {1, 0, 0}, {3, 1});
  rate(u, c[0] + c[1] * cos(20 * t) + c[2] * pow(t, 8));
  EXPECT_TRUE(agree(evaluate({1}, u).by_parameters().values(), {1, std::sin(20) / 20, 1.0 / 9}));
}

TEST_P(Steps, DeclaredPulseIsCrossedInFewSteps) {
  const Expr u = model.state("u", 0.0);
  rate(u, -u + select(t >= 2 && t < 2.01, model.parameter("A", 100), 0));
  options.breakpoints = {2, 2.01};
  options.max_steps = options.fixed_step > 0 ? 310 : is_multistep() ? 250 : 100;
  const Evaluation result = evaluate({3}, u);
  EXPECT_TRUE(agree(result.loss(), 100 * (std::exp(-0.99) - b)));
  EXPECT_TRUE(agree(result.by_parameters()["A"], std::exp(-0.99) - b));
}

TEST_P(Steps, StronglyDampedStateHasAStableGradient) {
  const Expr u = relaxation();
  options.fixed_step /= 10;
  const double end = sized(2.0, 0.625), sine = std::sin(end),
               cosine = std::cos(end);  // The start is forgotten.
  const Evaluation result = evaluate({end}, u);
  EXPECT_TRUE(agree(result.loss(), (2500 * sine - 50 * cosine) / 2501));
  EXPECT_TRUE(agree(result.by_parameters()["k"], (100 * sine + 2499 * cosine) / (2501 * 2501)));
}

TEST_P(BackwardBudget, FailedBackwardPassGivesNoGradient) {
  const Expr u = relaxation();
  options.max_backward_steps = 5;
  const Evaluation result = evaluate({2}, u);
  EXPECT_EQ(result.outcome().status, Status::max_steps);
  EXPECT_EQ(result.outcome().pass, Pass::backward);
  EXPECT_TRUE(refuses([&] { result.by_parameters(); }, {"backward pass", "max_backward_steps"}));
  EXPECT_TRUE(refuses([&] { result.of(u); }, {"backward pass"}));
}

TEST_P(Steps, FailingMemberLeavesTheOthersAlone) {
  const Expr u = blow_up();
  const Batch batch = Batch(3, {1}).set(p, {0.25, 2, -1});
  const Solution solution = record(batch);
  EXPECT_TRUE(agree({solution.states()[0], solution.states()[2]}, {4.0 / 3, 0.5}));
  EXPECT_TRUE(std::isnan(solution.states()[1]));
  EXPECT_EQ(solution.failed_members(), 1);
  EXPECT_NEAR(solution.outcome(1).time, 0.5, 1e-6 + 3 * options.fixed_step);

  const Evaluation result = evaluate(batch, u);
  EXPECT_FALSE(result.ok());
  EXPECT_TRUE(agree({result.of(p, 0)[0], result.of(p, 2)[0]}, {16.0 / 9, 0.25}));
  EXPECT_TRUE(refuses([&] { result.of(p, 1); }, {"member 1", "failed at t = 0."}));
}

TEST_P(ManyStates, ConstantOnesDoNotDiluteTheError) {
  const Expr u = decay();
  options.rtol = is_multistep() ? 1e-8 : 1e-6;
  options.by_initial = false;
  const Evaluation alone = evaluate({2}, u);
  model.derivative(model.state("padding", std::vector(10000, 1.0)), 0);
  const Evaluation padded = evaluate({2}, u);
  EXPECT_TRUE(agree(padded.loss(), 2 * b));
  EXPECT_LE(std::abs(padded.loss() - 2 * b), 3 * std::abs(alone.loss() - 2 * b) + 1e-9);
  EXPECT_TRUE(agree(padded.by_parameters()["k"], -4 * b));
}

TEST_P(Steps, SpanFarFromZeroKeepsItsAccuracy) {
  const Expr u = decay();
  options.max_steps = 101;
  const Evaluation result = evaluate(Batch{1e6 + 1}.start(1e6), u);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a, -2 * a}));
}

TEST_P(Steps, StepsBelowTheRoundingOfTimeEndAtOnce) {
  const Expr u = decay();
  const Evaluation result = evaluate(Batch{1e17 + 1024}.start(1e17), u);
  EXPECT_TRUE(mentions(result.failure(), {"t = 1e+17", "precision"}));
  EXPECT_LT(result.stats().rhs_evals, 100);
}

TEST_P(AdaptiveSteps, ToleranceBeyondDoubleIsRefused) {
  decay();
  options.rtol = 1e-17;
  options.atol = 1e-20;
  EXPECT_TRUE(refuses([&] { record({1}); }, {"rtol = 1e-17", "precision of double"}));
}

TEST_P(AdaptiveSteps, ToleranceBeyondAFloatNetworkIsRefused) {
  float_decay();
  options.rtol = 1e-10;
  EXPECT_TRUE(refuses([&] { record({1}); }, {"rtol = 1e-10", "float", "Precision::f64"}));
}

TEST_P(Steps, FloatNetworkWorksFarFromZero) {
  const Expr u = float_decay();
  options.rtol = 1e-6;
  options.atol = 1e-8;
  options.max_steps = 101;
  const Evaluation result =
      checked(Objective(model, Batch{1e6 + 1}.start(1e6), u, options).evaluate(weights));
  EXPECT_TRUE(agree(result.loss(), 2 * a, 1e-5));
  EXPECT_TRUE(agree(result.by_parameters().values(), {2 * a, 2 * (1 - a)}, 1e-5));
}

}  // namespace
}  // namespace costate::test
