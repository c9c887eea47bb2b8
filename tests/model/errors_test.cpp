// Misuse throws an error that names the cause, and leaves the objects usable.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

/// After each test, its solver and its objective must still give the right gradient.
class Misuse : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    u = decay();
    measured = model.data("measured");
    values = model.parameters();
    solver.emplace(model, options);
    objective.emplace(model, Batch{1}.set(measured, {1}), measured * u, options);
  }

  void TearDown() override {
    if (!objective) return;
    EXPECT_TRUE(agree(solver->pullback(solver->record(values, {1}), Values(1)).by_parameters()["k"], -2 * a));
    EXPECT_TRUE(agree(objective->evaluate(values).by_parameters()["k"], -2 * a));
  }

  testing::AssertionResult refuses_options(const Options& wrong,
                                           std::initializer_list<std::string_view> words) {
    return refuses([&] { solve(model, {1}, wrong); }, words);
  }

  Expr u, measured;
  Parameters values;
  std::optional<Solver> solver;
  std::optional<Objective> objective;
};
INSTANTIATE_TEST_SUITE_P(Each, Misuse, Settings().only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Misuse, kernels().without(Target::cuda).only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(Misuse, WrongSizes) {
  EXPECT_TRUE(refuses(
      [&] {
        solver->solve(values, Batch(3, {1}).set(u, {1, 2}));
      },
      {"'u'", "2 values", "3 members"}));
  EXPECT_TRUE(refuses([&] { solver->solve(values, Batch{1}.set(k, {})); }, {"'k'", "0 values"}));
  EXPECT_TRUE(refuses(
      [&] {
        objective->set_batch(Batch{1, 2}.set(measured, {1}));
      },
      {"'measured'", "2 observations"}));
  EXPECT_TRUE(refuses([&] { Batch(3, {1}).starts({0, 1}); }, {"2 times", "3 members"}));
  EXPECT_TRUE(refuses([&] { solver->jvp(values, {1}, {.initial = {1, 2}}); }, {"2 entries", "1 states"}));
  EXPECT_TRUE(refuses([&] { objective->evaluate(Parameters()); }, {"0 blocks", "has 1"}));
  EXPECT_TRUE(refuses_options({.atol = {1e-6, 1e-6}}, {"atol has 2 entries", "1 states"}));

  const Solution run = solver->record(values, {1, 2});
  EXPECT_TRUE(refuses([&] { solver->pullback(run, Values(1)); }, {"1 cotangents", "2 outputs"}));
  EXPECT_TRUE(agree(solver->pullback(run, Values{0, 1}).by_parameters()["k"], -4 * b));
  EXPECT_TRUE(refuses([&] { run.states(1); }, {"no member 1"}));
}

TEST_P(Misuse, StateWithoutADerivative) {
  const Expr v = model.state("v", 0.0);
  EXPECT_TRUE(refuses([&] { solve(model, {1}); }, {"'v' has no derivative"}));
  EXPECT_TRUE(refuses([&] { model.derivative(v, concat({u, u})); }, {"derivative of 'v'", "2"}));
  model.derivative(v, k * u);
  EXPECT_TRUE(agree(record({1}).of(v), 2 - 2 * a));
}

TEST_P(Misuse, ExpressionOfAnotherModel) {
  Model other;
  const Expr foreign = other.state("u", 1.0);
  other.parameter("rate", 1);
  EXPECT_TRUE(refuses([&] { other.derivative(foreign, u); }, {"derivative of 'u'", "another model"}));
  EXPECT_TRUE(refuses([&] { evaluate({1}, foreign); }, {"Loss::observed", "another model"}));
  EXPECT_TRUE(
      refuses([&] { evaluate({1}, Loss{.integral = foreign}); }, {"Loss::integral", "another model"}));
  EXPECT_TRUE(refuses([&] { solver->solve(values, Batch{1}.set(foreign, {1})); }, {"another model"}));
  EXPECT_TRUE(refuses([&] { objective->set_batch(Batch{1}.set(foreign, {1})); }, {"another model"}));
  EXPECT_TRUE(refuses([&] { solver->solve(values, {1}).of(foreign); }, {"not a state of the solved model"}));
  EXPECT_TRUE(refuses([&] { objective->evaluate(other.parameters()); }, {"'rate'", "'k'"}));
}

TEST_P(Misuse, NonFiniteInput) {
  const Parameters spoilt = Parameters(values).set("k", NAN);
  EXPECT_TRUE(refuses([&] { solver->solve(spoilt, {1}); }, {"'k'", "nan"}));
  EXPECT_TRUE(refuses([&] { objective->evaluate(spoilt); }, {"'k'", "nan"}));
  EXPECT_TRUE(
      refuses([&] { solver->jvp(values, {1}, {.parameters = spoilt}); }, {"direction", "'k'", "nan"}));
  EXPECT_TRUE(
      refuses([&] { solver->pullback(solver->record(values, {1}), Values(NAN)); }, {"cotangent 0 is nan"}));
  EXPECT_TRUE(refuses([&] { Batch{1, HUGE_VAL}; }, {"times", "entry 1 is inf"}));
  EXPECT_TRUE(refuses([&] { Batch{1}.start(NAN); }, {"start is nan"}));
  EXPECT_TRUE(refuses([&] { Batch{1}.set(u, {NAN}); }, {"Batch::set", "nan"}));
  EXPECT_TRUE(refuses_options({.rtol = NAN}, {"rtol is nan"}));
  EXPECT_TRUE(refuses_options({.breakpoints = {NAN}}, {"breakpoints", "nan"}));
}

TEST_P(Misuse, NonFiniteInitialStateIsAFailureEvenWithNoStepToTake) {
  model.derivative(model.state("v", log(-k)), 0);
  for (const double end : {1.0, 0.0}) {
    EXPECT_EQ(solve(model, {end}, options).outcome().status, Status::not_finite) << end;
    EXPECT_EQ(record({end}).outcome().status, Status::not_finite) << end;
  }
}

TEST_P(Misuse, AbsentGpu) {
  const Expr v = model.state("v", 0.0);
  model.derivative(v, transfer(k * u, Device::cuda(99)) + 1);
  EXPECT_TRUE(refuses([&] { Solver{model}; }, {"cuda:99 is not available"}));
  EXPECT_TRUE(refuses([&] { transfer(values, Device::cuda(99)); }, {"cuda:99 is not available"}));
  EXPECT_TRUE(agree(solve(transfer(model, device()), {1}, options).of(v), 3 - 2 * a));
}

TEST_P(Misuse, SenselessOptionsAndSpans) {
  EXPECT_TRUE(refuses_options({.method = Method::rk4}, {"rk4", "Options::fixed_step"}));
  EXPECT_TRUE(refuses_options({.fixed_step = -1}, {"step is -1"}));
  EXPECT_TRUE(refuses_options({.rtol = 0, .atol = 0.0}, {"both 0"}));
  EXPECT_TRUE(refuses([&] { parse_method("euler"); }, {"'euler'", "tsit5"}));
  EXPECT_TRUE(refuses([&] { solver->solve(values, {-1, 1}); }, {"both sides of its start"}));
}

TEST_P(Misuse, LossTermsUseWhatTheyCannot) {
  EXPECT_TRUE(refuses([&] { objective->set_batch({1}); }, {"'measured'", "does not set"}));
  EXPECT_TRUE(
      refuses([&] { evaluate({1}, Loss{.integral = measured}); }, {"'measured'", "only Loss::observed"}));
  EXPECT_TRUE(refuses([&] { evaluate({1}, Loss{.penalty = u}); }, {"Loss::penalty", "shared parameters"}));
}

TEST_P(Misuse, AskingForWhatWasNotComputed) {
  EXPECT_TRUE(refuses([&] { solver->solve(values, {1}).at(0.5); }, {"Options::dense_output"}));
  EXPECT_TRUE(refuses([&] { objective->value(values).by_parameters(); }, {"Objective::evaluate"}));
  EXPECT_TRUE(refuses([&] { objective->evaluate(values).of(k); }, {"parameters()"}));
  options.by_initial = false;
  EXPECT_TRUE(refuses([&] { evaluate({1}, u).of(u); }, {"Options::by_initial"}));
  EXPECT_TRUE(refuses([&] { evaluate({1}, u).by_end(); }, {"Options::by_initial"}));
}

}  // namespace
}  // namespace costate::test
