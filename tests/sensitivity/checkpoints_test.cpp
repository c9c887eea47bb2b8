// Adjoints under a memory budget.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

/// x'' = -w^2 x with w = 3, from x = 1 at rest.
class Checkpoints : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    rate(x, v);
    rate(v, -square(model.parameter("w", 3)) * x);
  }

  /// Methods of other libraries start afresh at a checkpoint, so they repeat themselves only to the
  /// tolerance.
  void expect_same(const Evaluation& result, const Evaluation& whole) const {
    const double tolerance = options.method <= Method::esdirk ? 1e-13 : 1e-5;
    EXPECT_TRUE(agree(result.loss(), whole.loss(), tolerance));
    EXPECT_TRUE(agree(result.by_parameters().values(), whole.by_parameters().values(), tolerance));
    EXPECT_TRUE(agree(result.buffer(x).values(), whole.buffer(x).values(), tolerance));
  }

  Expr x = model.state("x", 1.0), v = model.state("v", 0.0);
};
using KernelCheckpoints = Checkpoints;
const Settings adjoints{.sensitivities = {Sensitivity::interpolating, Sensitivity::discrete},
                        .targets = {Target::cpu}};
INSTANTIATE_TEST_SUITE_P(Each, Checkpoints, adjoints.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(
    Device, Checkpoints,
    (Settings{{Method::dop853}, adjoints.sensitivities, {Target::simulated, Target::cuda}}.all()),
    EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, KernelCheckpoints,
                         kernels({Method::tsit5, Method::esdirk}).only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(Checkpoints, AnySpacingGivesTheSameGradient) {
  options.rtol = 1e-10;
  options.fixed_step /= 4;
  const double end = sized(20, 5);
  for (const std::vector<double>& breakpoints : {std::vector<double>{}, {end / 2}}) {
    options.breakpoints = breakpoints;
    options.tape_bytes = Options().tape_bytes;
    const Evaluation whole = evaluate({end}, x);
    EXPECT_TRUE(
        agree({whole.loss(), whole.by_parameters()["w"]}, {std::cos(3 * end), -end * std::sin(3 * end)}));
    for (const std::size_t memory : {10000, 200000, 1000000}) {
      options.tape_bytes = memory / sized(1, 4);
      expect_same(evaluate({end}, x), whole);
    }
  }
}

TEST_P(Checkpoints, EveryLengthOfTheLastSegmentWorks) {
  options.rtol = 1e-7;
  const Evaluation whole = evaluate({0.5}, x);
  // From a step in each segment up to all of them in one.
  for (options.tape_bytes = 1; options.tape_bytes < 100000;
       options.tape_bytes += 200 + options.tape_bytes / 40) {
    if (device().is_cpu() || options.tape_bytes < 1000) expect_same(evaluate({0.5}, x), whole);
  }
}

TEST_P(Checkpoints, CarryEventsAndMembersOfDifferentLengths) {
  model.when(falls(x), {{v, -model.parameter("r", 0.95) * v}});
  model.at({0, 1, 2.5}, {{v, v + model.parameter("kick", 0.1)}});
  model.stop_when(rises(t + x, 7));
  const Batch batch = Batch::ragged({{0, 1, 3}, {}, {2.5, 2.5, 9}, {0.3}}).before({3});
  const Loss loss{.observed = square(v), .integral = x, .final = t};
  options.skip_beyond_stop = true;
  const Evaluation whole = evaluate(batch, loss);
  ASSERT_TRUE(whole.ok() && whole.outcome(2).stopped) << whole.report();
  for (const std::size_t memory : {1, 30000}) {
    options.tape_bytes = memory;
    expect_same(evaluate(batch, loss), whole);
  }
}

TEST_P(Checkpoints, ServeASecondPullback) {
  options.tape_bytes = 20000;
  Solver solver(model, options);
  const Solution solution = solver.record(model.parameters(), {2});
  EXPECT_TRUE(agree(solver.pullback(solution, std::vector{1.0, 0.0}).by_parameters()["w"], -2 * std::sin(6)));
  EXPECT_TRUE(agree(solver.pullback(solution, std::vector{0.0, 1.0}).by_parameters()["w"],
                    -std::sin(6) - 6 * std::cos(6)));
}

TEST_P(KernelCheckpoints, TapeOfAnyLengthGivesTheSameGradient) {
  model.when(falls(x), {{v, -model.parameter("r", 0.95) * v}});
  model.at({0, 1, 2.5}, {{v, v + model.parameter("kick", 0.1)}});
  const Batch batch = Batch::ragged({{0, 1, 3}, {}, {2.5, 2.5, 4}, {0.3}}).before({3});
  const Loss loss{.observed = square(v), .integral = x};
  options.ensemble.tape_steps = 10000;
  const Evaluation whole = evaluate(batch, loss);
  const auto moves = static_cast<int>(whole.outcome(2).stats.steps + whole.outcome(2).stats.events);
  for (const int steps : {1, 7, moves - 1, moves, moves + 1}) {
    options.ensemble.tape_steps = steps;
    expect_same(evaluate(batch, loss), whole);
  }
  options.ensemble = {};
  options.compile = false;
  const Evaluation interpreted = Objective(model, batch, loss, options).evaluate(model.parameters());
  EXPECT_TRUE(agree(whole.by_parameters().values(), interpreted.by_parameters().values()));
}

}  // namespace
}  // namespace costate::test
